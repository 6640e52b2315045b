import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.metrics import pairwise_distances

import dclust
from dclust.engine import layout

KMEANS = {"use": "kmeans", "n_clusters": 4}
WINDOW = {"features": ["time"], "select": {"time": {"last": "8D"}}}


def series(shape, apart=8.0, n_days=12):
    """Places in four groups, each with a level and a season of its own."""
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=shape)
    courses = apart * (np.arange(4)[:, None] + 0.3 * np.sin(np.arange(n_days) + np.arange(4)[:, None]))
    values = (courses[groups] + rng.normal(size=(*shape, n_days))).astype(np.float32)
    dims = ("y", "x")[-len(shape) :]
    coords = {dim: 10.0 * np.arange(size) for dim, size in zip(dims, shape, strict=True)}
    return xr.DataArray(
        values, coords | {"time": xr.date_range("2026-01-01", periods=n_days)}, (*dims, "time")
    )


@pytest.fixture
def night(job, output, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**14)

    def run(cube, *steps, source=WINDOW, results=None, **keys):
        chunks = {"data": {"chunks": (*[20 if cube.ndim > 2 else 300] * (cube.ndim - 1), 4)}}
        cube.to_dataset(name="data").to_zarr(
            tmp_path / "in.zarr", mode="w", consolidated=False, encoding=chunks
        )
        wanted = job(*steps, source=source, nightly={}, results={"report": False} | (results or {}), **keys)
        finished = dclust.run(wanted)
        return finished, dclust.open_result(wanted["output"]["store"]).get("labels").load()

    return run


@pytest.mark.parametrize(
    "steps",
    [
        [KMEANS],
        ["standardize", {"use": "pca", "n_components": 3}, KMEANS],
        [{"use": "isodata", "expected_clusters": 4}],
        [{"use": "gmm", "n_components": 4}],
        [{"use": "kmeans", "n_clusters": {"min": 2, "max": 6}}],
        [{"use": "agglomerative", "n_clusters": 4}],
    ],
    ids=["kmeans", "pca", "isodata", "mixture", "range", "agglomerative"],
)
def test_ids_carry_over_when_time_is_the_feature_dimension(steps, night):
    cube = series((30, 40))
    cube[:3, :5] = np.nan
    require = {"require": {"changed_share": {"max": 0.01}, "max_centre_shift": {"max": 0.1}}}
    (_, first), *later = (
        night(cube[..., :days], *steps, seed=days, evaluate=require) for days in (10, 11, 12)
    )
    for run, labels in later:
        assert (run.status, run.drift["new_clusters"], run.warnings) == ("succeeded", [], [])
        assert_array_equal(labels, first)


@pytest.mark.parametrize(
    "order", [slice(100, None), slice(None, None, -1), np.random.default_rng(0).permutation(1500)]
)
def test_rows_are_matched_by_coordinate_and_the_share_is_of_those_shared(order, night):
    cube = series((1500,), apart=1.0)
    before = night(cube[:1200, :10], KMEANS)[1]
    run, after = night(cube[order, :11], KMEANS, seed=1)
    before, after = xr.align(before, after)
    assert 0 < run.drift["changed_share"] == pytest.approx(float((before != after).mean()))
    assert run.drift["changed_share"] < 0.2


def test_rows_without_coordinates_are_matched_by_position(night):
    cube = series((30, 40)).drop_vars(["y", "x"])
    before = night(cube[:25, :, :10], KMEANS)[1]
    assert_array_equal(night(cube[..., :11], KMEANS, seed=1)[1][:25], before)


def test_rows_are_matched_by_their_ids(night):
    cube = series((900,)).drop_vars("x").assign_coords(name=("x", 7 * np.arange(900)))
    before = night(cube[:, :10], KMEANS, source=WINDOW | {"ids": "name"})[1]
    assert_array_equal(night(cube[::-1, :11], KMEANS, source=WINDOW | {"ids": "name"})[1][::-1], before)


def test_ids_outlast_a_retired_one(night):
    cube = series((900,))
    fewer = cube[cube.values[:, 0] > 4]
    night(cube[:, :9], KMEANS)
    night(fewer[:, :10], KMEANS | {"n_clusters": 3})
    run, before = night(cube[:, :11], KMEANS)
    assert run.drift["new_clusters"] == [4]
    assert_array_equal(night(cube, KMEANS)[1], before)


def test_many_centres_in_few_overlapping_groups_start_from_their_rows(night):
    rng = np.random.default_rng(0)
    days = np.arange(42)
    values = rng.random((3000, 3)) @ np.array(
        [np.ones(42), np.sin(days * np.pi / 4), np.cos(days * np.pi / 4)]
    )
    cube = series((3000,), n_days=42).copy(data=values.astype(np.float32))
    runs = [night(cube[:, :n], KMEANS | {"n_clusters": 12}, seed=n)[0] for n in (39, 40, 41, 42)]
    assert np.mean([run.drift["changed_share"] for run in runs[1:]]) < 0.01


def test_workers_read_the_stored_labels(night, client):
    cube = series((30, 40))
    before = night(cube[..., :10], KMEANS)[1]
    assert_array_equal(night(cube[::-1, :, :11], KMEANS)[1][::-1], before)


def test_stored_labels_in_an_object_store(night, s3):
    cube = series((600,))
    before, after = (night(cube[:, :days], KMEANS, results={"store": f"{s3}/out"})[1] for days in (10, 11))
    assert_array_equal(after, before)


def test_ids_carry_over_for_precomputed_distances(blobs, write_store, job):
    rows = np.random.default_rng(0).permutation(blobs(40, 40, 40)[0])
    step = {"use": "dbscan", "eps": 5, "metric": "precomputed"}
    for n_rows in (100, 120):
        write_store(pairwise_distances(rows[:n_rows].astype(float)))
        run = dclust.run(job(step, nightly={}))
    assert (list(run.cluster_sizes), run.drift["changed_share"]) == (["0", "1", "2"], 0)


def test_other_rows_and_other_features_give_new_ids_and_a_warning(night):
    cube = series((600,))
    night(cube[:300, :10], KMEANS)
    with pytest.warns(dclust.DclustWarning, match="new ids"):
        assert list(night(cube[300:, :11], KMEANS)[0].cluster_sizes) == ["4", "5", "6", "7"]
