import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dclust.algorithms.neighbours import NeighbourIndex, nearest_neighbours, tree_is_faster


@given(
    n_rows=st.integers(1, 600),
    n_points=st.integers(1, 300),
    n_features=st.integers(1, 40),
    k=st.integers(1, 20),
    dtypes=st.tuples(*[st.sampled_from([np.float32, np.float64])] * 2),
    offset=st.sampled_from([0, 1e5]),
)
def test_query_is_brute_force(n_rows, n_points, n_features, k, dtypes, offset):
    rng = np.random.default_rng(n_rows)
    rows, points = (
        (rng.normal(size=(n, n_features)) + offset * (rng.random((n, 1)) < 0.3)).astype(dtype)
        for n, dtype in zip((n_rows, n_points), dtypes, strict=True)
    )
    k = min(k, n_points)
    found = pickle.loads(pickle.dumps(NeighbourIndex(points))).query(rows, k)
    distances = cdist(rows, points)
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :k], rtol=1e-12)
    np.testing.assert_allclose(np.take_along_axis(distances, found.indices, 1), found.distances, rtol=1e-12)


def test_ties_go_to_the_lowest_number():
    points = np.random.default_rng(0).integers(0, 3, (200, 4)).astype(np.float32)
    expected = np.argsort(cdist(points, points), kind="stable")[:, :7]
    np.testing.assert_array_equal(NeighbourIndex(points).query(points, 7).indices, expected)


def test_rows_beyond_the_range_of_float32():
    points = np.random.default_rng(0).normal(size=(50, 3))
    points[[7, 20]] *= 1e45
    found = NeighbourIndex(points).query(points * 1.5, 1)
    np.testing.assert_allclose(found.distances[:, 0], cdist(points * 1.5, points).min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-170, 1e-150, 1e-20, 1e20, 1e140])
def test_any_units_give_the_nearest_distances(unit):
    rows, points = np.split(np.random.default_rng(0).normal(size=(150, 3)) * unit, [100])
    found = NeighbourIndex(points).query(rows, 3)
    np.testing.assert_allclose(found.distances, np.sort(cdist(rows, points))[:, :3], rtol=1e-12)


@pytest.mark.parametrize(("shape", "tree"), [((9000, 2), True), ((3000, 20), False)])
def test_a_row_is_not_its_own_neighbour(shape, tree):
    assert tree_is_faster(*shape) == tree
    rows = np.random.default_rng(0).normal(size=shape)
    rows[:10] = rows[0]
    found = nearest_neighbours(rows, 4)
    assert (found.indices != np.arange(len(rows))[:, None]).all()
    np.testing.assert_allclose(found.distances[:300], np.sort(cdist(rows[:300], rows))[:, 1:5], rtol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(rows[found.indices] - rows[:, None], axis=2), found.distances)
