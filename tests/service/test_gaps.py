"""Jobs whose rows have gaps, and masks of single values."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score

import dclust
from dclust import InputError

DATES = pd.date_range("2020-01-01", periods=12, freq="30D")
SOURCE = {"array": "ndvi", "features": ["time"], "where": {"cloud": {"max": 0}}}
KMEANS = {"use": "kmeans", "n_clusters": 3}


def season(seed=0, cloudiness=0.2):
    """Three crops that peak at different dates, under clouds that read as 9,000."""
    rng = np.random.default_rng(seed)
    crop = rng.integers(3, size=(30, 40))
    curves = 5000 + 3000 * np.sin(np.arange(12)[:, None] / 2 + 2 * np.arange(3))
    clear = (curves[:, crop] + rng.normal(0, 100, (12, 30, 40))).astype(np.int16)
    cloud = rng.random(clear.shape) < cloudiness
    cloud[1:, 0, :5] = True
    cube = ("time", "y", "x")
    arrays = {"ndvi": (cube, np.where(cloud, 9000, clear)), "cloud": (cube, cloud.astype(np.uint8))}
    return xr.Dataset(arrays | {"crop": (cube[1:], crop)}, {"time": DATES}), curves


@pytest.fixture
def run(job, tmp_path):
    def run(scene, *steps, results=None, **keys):
        scene.chunk(time=5, y=16).to_zarr(
            tmp_path / "in.zarr", mode="w", consolidated=False, write_empty_chunks=True
        )
        return dclust.run(job(*steps, source=SOURCE, results={"report": False} | (results or {}), **keys))

    return run


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("mask_dims", [("time", "y", "x"), ("x", "band", "time"), ("band", "y")])
def test_a_mask_along_the_features_makes_single_values_missing(mask_dims, stored, tmp_path):
    rng, sizes = np.random.default_rng(0), {"band": 2, "time": 5, "y": 6, "x": 7}
    shapes = {"light": tuple(sizes), "rain": ("y", "x", "time"), "height": ("y", "x")}
    scene = xr.Dataset(
        {
            name: (dims, rng.integers(99, size=[sizes[d] for d in dims], dtype="i2"))
            for name, dims in shapes.items()
        }
    )
    scene["mask"] = mask_dims, rng.random([sizes[dim] for dim in mask_dims])
    scene.chunk(time=2, y=4).to_zarr(tmp_path / "in.zarr", consolidated=False)
    keys = {"features": ["time", "band"], "where": {"mask": {"min": 0.2}}, "iselect": {"time": [0, 3, 4]}}
    table = dclust.open_table(tmp_path / "in.zarr" if stored else scene, array=list(shapes), **keys)

    scene, parts = scene.isel(time=[0, 3, 4]), []
    for name, dims in shapes.items():
        values = scene[name].where(scene["mask"] >= 0.2) if {*mask_dims} <= {*dims} else scene[name]
        parts.append(values.transpose("y", "x", "time", "band", missing_dims="ignore").values.reshape(42, -1))
    expected = np.hstack(parts)
    filled = dclust.GapFiller("mean", min_valid=0).fit_transform(table)
    np.testing.assert_allclose(
        filled.reshape(42, -1), np.where(np.isnan(expected), np.nanmean(expected, axis=0), expected), 1e-6
    )


def test_without_fill_a_masked_value_costs_its_row(run, output):
    scene = season(cloudiness=0.01)[0]
    run(scene)
    np.testing.assert_array_equal(dclust.open_result(output)["labels"] == -2, scene["cloud"].any("time"))
    with pytest.raises(InputError, match="fill step"):
        run(season()[0])


def check_filled_result(result, scene, curves):
    share = scene["cloud"].mean("time")
    np.testing.assert_allclose(result["filled"], share.where(share <= 0.5), rtol=1e-6)
    labels = result["labels"].values
    np.testing.assert_array_equal(labels == -2, share > 0.5)
    assert adjusted_rand_score(scene["crop"].values[labels >= 0], labels[labels >= 0]) == 1
    for crop, curve in enumerate(curves.T):
        cluster = labels[scene["crop"] == crop].max()
        np.testing.assert_allclose(result["centres"].sel(cluster=cluster), curve, atol=60)


@pytest.mark.parametrize("between", [(), ("standardize", {"use": "pca", "n_components": 2})])
def test_a_job_fills_and_gives_centres_in_the_units_of_its_input(run, output, between):
    scene, curves = season()
    run(scene, "fill", *between, KMEANS, results={"report": bool(between)})
    check_filled_result(dclust.open_result(output), scene, curves)


def test_on_a_cluster(run, output, client):
    scene, curves = season()
    run(scene, "fill", KMEANS)
    check_filled_result(dclust.open_result(output), scene, curves)


def test_a_saved_model_fills_as_it_was_fitted_to(run, output, tmp_path):
    run(season()[0], "fill", KMEANS)
    scene = season(seed=1, cloudiness=0.1)[0]
    scene["cloud"][4] = 1
    run(scene, model=str(output), results={"store": str(tmp_path / "next")})
    result = dclust.open_result(tmp_path / "next")
    np.testing.assert_allclose(
        result["filled"][1:], scene["cloud"].mean("time").where(result["labels"] >= 0)[1:], 1e-6
    )
    assert (result["labels"] >= 0).mean() > 0.98
    rows = scene["ndvi"].where(scene["cloud"] == 0).values.reshape(12, -1).T
    np.testing.assert_array_equal(dclust.load_model(output).predict(rows), result["labels"].values.ravel())


@pytest.mark.parametrize("last", [KMEANS, {"use": "gmm", "n_components": 3}])
def test_ids_last_through_nights_with_and_without_fill(run, output, last):
    ids = []
    for seed, (steps, cloudiness) in enumerate([((), 0.01), (["fill"], 0.2), (["fill"], 0.2), ((), 0.01)]):
        scene = season(seed, cloudiness)[0]
        record = run(scene, *steps, last, nightly={})
        labels = dclust.open_result(output)["labels"].values
        ids.append([labels[scene["crop"] == crop].max() for crop in range(3)])
        assert not seed or record.drift["max_centre_shift"] < 0.5
    assert ids == [ids[0]] * 4


def test_losing_most_rows_to_min_valid_is_told(run):
    with pytest.warns(dclust.DclustWarning, match="Lower min_valid"):
        run(season()[0], {"use": "fill", "min_valid": 0.9}, KMEANS)


def test_mistakes_are_refused(run):
    with pytest.raises(InputError, match=r"step.1 \(fill\) must be the first step"):
        run(season()[0], "standardize", "fill", KMEANS)
    with pytest.raises(InputError, match="filled needs a step that fills"):
        run(season()[0], results={"arrays": ["filled"]})


def test_the_crop_calendar_job_and_the_season_a_year_later(tmp_path):
    scene = season()[0]
    ndvi = scene["ndvi"].where(scene["cloud"] == 0)
    (tmp_path / "jobs").mkdir()
    ndvi.to_dataset(name="data").to_zarr(tmp_path / "jobs/ndvi.zarr", consolidated=False)
    first = dclust.run(shutil.copy(Path(__file__).parents[2] / "jobs/crop_calendar.toml", tmp_path / "jobs"))
    assert first.n_missing_rows == (scene["cloud"].mean("time") > 0.5).sum()

    later = ndvi.assign_coords(time=DATES + pd.DateOffset(years=1))
    model = tmp_path / "out/crop_calendar"
    labels = dclust.load_model(model).predict(dclust.open_table(later, features="time", match="position"))
    np.testing.assert_array_equal(labels, dclust.open_result(model)["labels"])


def test_later_steps_still_find_the_groups_of_the_rows(run, output):
    scene = season()[0]
    scene["field"] = ("y", "x"), np.indices((30, 40))[1] // 20
    run(scene, "fill", {"use": "anomaly", "by": "field"}, KMEANS)
    check_filled_result(dclust.open_result(output), scene, season()[1])
