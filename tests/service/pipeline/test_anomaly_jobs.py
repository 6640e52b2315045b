"""Jobs with `anomaly` and `weigh`, their saved models and their nights, and `match = "position"`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import dclust
from dclust.service.job.loading import load_job
from dclust.service.pipeline.plan import make_plan

MAP = ["latitude", "longitude"]
MONTHS, AREA = {"use": "anomaly", "by": "time.month"}, {"use": "weigh", "by": "area"}
KMEANS = {"use": "kmeans", "n_clusters": 4}


def heights(n_days=120, start="2001-01-01"):
    """Four regimes, which the steps from month to month would hide."""
    rng = np.random.default_rng(0)
    patterns, regime = rng.normal(0, 10, (4, 7, 12)), np.arange(n_days) % 4
    time = xr.date_range(start, periods=n_days, calendar="360_day")
    z = 5000 + 300 * time.month[:, None, None] + patterns[regime] + rng.normal(size=(n_days, 7, 12))
    coords = {"time": time, "latitude": np.arange(90.0, -1, -15), "longitude": np.arange(0.0, 360, 30)}
    return xr.Dataset({"z": (("time", *MAP), z), "regime": ("time", regime)}, coords)


@pytest.fixture
def job(tmp_path, output):
    def make(data, *steps, source=None, **keys):
        if data is not None:
            data.chunk(time=25).to_zarr(tmp_path / "in.zarr", mode="w", consolidated=False)
        return {
            "input": {"store": str(tmp_path / "in.zarr"), "array": "z", "features": MAP} | (source or {}),
            "step": list(steps),
            "output": {"store": str(tmp_path / "again" if "model" in keys else output), "report": False},
        } | keys

    return make


def labels_of(run):
    return dclust.open_result(run.path).labels.values


def test_the_weather_regimes_example(tmp_path):
    (tmp_path / "jobs").mkdir()
    path = shutil.copy(Path(__file__).parents[3] / "jobs/weather_regimes.toml", tmp_path / "jobs")
    (data := heights()).to_zarr(tmp_path / "jobs/heights.zarr", consolidated=False)
    result = dclust.open_result(dclust.run(path).path).load()

    box = data.z.sel(latitude=slice(80, 20), longitude=[300, 330, 0, 30])
    anomalies = box.groupby("time.month") - box.groupby("time.month").mean()
    rows = (anomalies * np.sqrt(np.cos(np.deg2rad(box.latitude)))).values.reshape(120, -1)
    assert_allclose(result.embedding, PCA(10, svd_solver="full").fit_transform(rows), atol=1e-7)
    assert adjusted_rand_score(data.regime, result.labels) == 1
    assert_allclose(result.centres, box.groupby(result.labels).mean())


@pytest.mark.parametrize("solver", ["covariance_eigh", "full", "randomized"])
def test_weights_share_the_pass_of_a_scaler_and_pca(job, solver):
    data = heights(40).interp(longitude=np.linspace(0, 330, 50))
    pca = {"use": "pca", "n_components": 3, "svd_solver": solver}
    run = dclust.run(job(data, {"use": "standardize"}, AREA, pca))
    scaled = (data.z - data.z.mean("time")) / data.z.std("time") * np.sqrt(np.cos(np.deg2rad(data.latitude)))
    expected = PCA(3, svd_solver="full").fit_transform(scaled.values.reshape(40, -1))
    assert_allclose(dclust.open_result(run.path).embedding, expected, atol=1e-4)


def test_the_plan_counts_only_the_passes_that_are_needed(job):
    def passes(*steps, **keys):
        return make_plan(load_job(job(None, *steps, KMEANS, **keys))).budget.passes

    job(heights())
    scale, pca, series = {"use": "standardize"}, {"use": "pca"}, {"source": {"features": ["time"]}}
    assert passes(AREA) == passes() == passes(MONTHS) - 1
    assert passes(scale, AREA, pca) == passes(pca)
    assert passes(MONTHS, **series) == passes(**series)
    with pytest.raises(dclust.InputError, match=r"step.1 \(weigh\).*PCA has replaced them"):
        passes(pca, AREA)


def test_a_saved_model_on_a_cluster_treats_a_second_store_as_the_first(job, output, client):
    first = dclust.run(job(heights(), MONTHS, AREA, KMEANS))
    later = heights(40, "2007-02-11")
    assert_array_equal(labels_of(dclust.run(job(later, model=str(output)))), labels_of(first)[:40])
    table = dclust.open_table(later, array="z", features=MAP)
    assert_array_equal(dclust.load_model(output).predict(table), labels_of(first)[:40])
    with pytest.raises(dclust.InputError, match="no mean for 5"):
        dclust.run(job(heights(40, "2007-04-11"), model=str(output)))


@pytest.mark.parametrize("last", [KMEANS, {"use": "gmm", "n_components": 4}])
def test_nights_keep_their_ids_when_a_new_month_begins(job, last):
    steps = MONTHS, AREA, {"use": "pca", "n_components": 3}, last
    runs = [dclust.run(job(heights(n_days), *steps, nightly={})) for n_days in (120, 144, 148)]
    for run in runs[1:]:
        assert_array_equal(labels_of(run), np.resize(labels_of(runs[0]), run.n_rows))
        assert (run.drift["changed_share"], run.drift["new_clusters"]) == (0, [])


def test_a_night_of_new_groups_only_keeps_the_ids(job):
    first = dclust.run(job(heights(60), MONTHS, KMEANS, nightly={}))
    second = dclust.run(job(heights(60, "2001-03-01"), MONTHS, KMEANS, nightly={}))
    assert_array_equal(labels_of(second), labels_of(first))


def test_a_night_sees_a_change_of_the_groups_and_survives_their_loss(job, tmp_path):
    data = heights().assign(batch=lambda data: data.time.dt.month)
    nightly = job(data, {"use": "anomaly", "by": "batch"}, KMEANS, nightly={})
    first = dclust.run(nightly)
    assert dclust.run(nightly).up_to_date
    zarr.open_array(tmp_path / "in.zarr/batch")[:30] = 9
    assert not dclust.run(nightly).up_to_date
    without = dclust.run(job(heights(), MONTHS, KMEANS, nightly={}))
    assert_array_equal(labels_of(without), labels_of(first))


def test_a_model_pairs_this_years_dates_with_last_years(job, output):
    data, series = heights(12), {"features": ["time"]}
    data["z"][5] = np.nan
    with pytest.warns(dclust.DclustWarning, match="Dropped"):
        first = dclust.run(job(data, KMEANS, source=series))
    by_position = {"source": series | {"match": "position"}, "model": str(output)}
    with pytest.raises(dclust.InputError, match='match = "position"'):
        dclust.run(job(heights(12, "2002-01-01"), source=series, model=str(output)))
    assert_array_equal(labels_of(dclust.run(job(None, **by_position))), labels_of(first))
    with pytest.raises(dclust.InputError, match=r"input has 11 \(time\) and the model was fitted on 12"):
        dclust.run(job(heights(11, "2002-01-01"), **by_position))


def test_an_estimator_matches_by_position_only_features_of_its_own_shape():
    z = heights(20).z
    model = dclust.KMeans(4, random_state=0).fit(dclust.open_table(z, features=MAP))
    moved = z.assign_coords(longitude=z.longitude + 1)
    assert_array_equal(model.predict(dclust.open_table(moved, features=MAP, match="position")), model.labels_)
    with pytest.raises(dclust.InputError, match=r"12 x 7 \(longitude, latitude\).*7 x 12"):
        model.predict(dclust.open_table(moved, features=MAP[::-1], match="position"))


def test_the_steps_follow_fill_night_after_night(job, output):
    data = heights(150)
    data["z"] = data.z.where(np.random.default_rng(1).random(data.z.shape) > 0.05)
    steps = {"use": "fill"}, MONTHS, AREA, KMEANS
    runs = [dclust.run(job(data.isel(time=slice(n_days)), *steps, nightly={})) for n_days in (120, 150)]
    assert adjusted_rand_score(data.regime, labels_of(runs[1])) == 1
    assert_array_equal(labels_of(runs[1])[:120], labels_of(runs[0]))
    table = dclust.open_table(data, array="z", features=MAP)
    assert_array_equal(dclust.load_model(output).predict(table), labels_of(runs[1]))
