import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.kernels.centres.merge_closest import merge_closest
from dclust.kernels.centres.nearest import Centres

NARROW = st.tuples(st.integers(1, 40), st.integers(1, 70))
WIDE = st.tuples(st.integers(64, 100), st.integers(512, 900)) | st.tuples(
    st.integers(500, 530), st.integers(66, 100)
)


def awkward_rows(kind, rng, shape):
    rows = rng.normal(size=shape)
    if kind == "far cluster":
        return rows + 1e5 * rng.integers(2, size=(shape[0], 1))
    if kind == "outliers":
        return rows * np.where(
            rng.random((shape[0], 1)) < 0.05, 10.0 ** rng.integers(14, 38, (shape[0], 1)), 1
        )
    if kind == "decaying":
        return rows / np.arange(1, shape[1] + 1)
    return {"flat": rows, "ties": rows.round(), "offset": rows + 1e4, "tiny": rows * 1e-25}[kind]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["flat", "decaying", "ties", "offset", "tiny", "far cluster", "outliers"])
@given(shape=NARROW | WIDE, seed=st.integers(0, 1000))
def test_labels_are_those_of_brute_force_as_centres_move(dtype, kind, shape, seed):
    n_features, n_centres = shape
    rng = np.random.default_rng(seed)
    rows = awkward_rows(kind, rng, (rng.integers(1, 150), n_features)).astype(dtype)
    points = awkward_rows(kind, rng, (n_centres, n_features))
    centres, cache = Centres(points, dtype), {}
    for step in (0.5, 2**-10, 0, 0.125, 0):
        labels = centres.labels(rows, cache)
        sums = cluster_sums(rows, None, labels, points)
        np.testing.assert_array_equal(centres.sums(rows, None), sums)
        squared = cdist(rows, points, "sqeuclidean")
        if kind == "outliers":  # distances from an outlier tie to within float64's rounding
            np.testing.assert_allclose(squared[np.arange(len(rows)), labels], squared.min(axis=1), rtol=1e-14)
        else:
            np.testing.assert_array_equal(labels, squared.argmin(axis=1))
        moving = rng.random((n_centres, 1)) < 0.3
        points = points + step * moving * (rows[rng.integers(len(rows), size=n_centres)] - points)
        centres = pickle.loads(pickle.dumps(centres.moved_to(points)))


def test_bounds_from_other_centres_are_not_trusted():
    rng = np.random.default_rng(0)
    rows, points = rng.normal(size=(500, 3)), rng.normal(size=(3, 9, 3))
    cache = {}
    first = Centres(points[0], rows.dtype)
    first.labels(rows, cache)
    skipped_one = first.moved_to(points[1]).moved_to(points[1] + 1e-3)
    np.testing.assert_array_equal(
        skipped_one.labels(rows, cache), Centres(points[1] + 1e-3, rows.dtype).labels(rows)
    )


@given(n_features=st.integers(1, 30), weighted=st.booleans())
def test_cluster_sums_match_numpy(n_features, weighted):
    rng = np.random.default_rng(n_features)
    rows, centres = rng.normal(size=(200, n_features)).astype(np.float32), rng.normal(size=(5, n_features))
    labels, weights = rng.integers(5, size=200, dtype=np.int32), rng.random(200) if weighted else np.ones(200)
    offsets = rows - centres[labels]
    expected = (np.eye(5)[labels].T * weights) @ np.c_[offsets, (offsets**2).sum(axis=1), np.ones(200)]
    np.testing.assert_allclose(cluster_sums(rows, weights if weighted else None, labels, centres), expected)


def test_merging_follows_wards_criterion():
    from scipy.cluster.hierarchy import fcluster, ward

    points = np.random.default_rng(0).normal(size=(40, 3))
    groups = fcluster(ward(points), 12, "maxclust")
    expected = [points[groups == group].mean(axis=0) for group in range(1, 13)]
    np.testing.assert_allclose(
        np.sort(merge_closest(points, np.ones(40), 28), axis=0), np.sort(expected, axis=0)
    )


def test_rounded_centres_reuse_the_last_search():
    rng = np.random.default_rng(0)
    rows, points = rng.normal(size=(500, 3)).astype(np.float32), rng.normal(size=(9, 3))
    first, cache = Centres(points, rows.dtype), {}
    first.labels(rows, cache)
    stored = first.moved_to(points + rng.normal(0, 0.1, points.shape)).rounded(rows.dtype)
    np.testing.assert_array_equal(stored.labels(rows, cache), cdist(rows, stored.points).argmin(axis=1))
    assert len(cache) == 1
