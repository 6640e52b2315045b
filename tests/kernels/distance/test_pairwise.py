import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dclust.kernels.distance.pairwise import fill_distances, squared_distances


@pytest.mark.parametrize(
    ("stored", "arithmetic", "accuracy"),
    [(np.float32, np.float32, 1e-3), (np.float32, np.float64, 1e-10), (np.float64, np.float64, 1e-10)],
)
@given(
    n_rows=st.integers(1, 70),
    n_points=st.integers(1, 20),
    n_features=st.integers(1, 40),
    offset=st.sampled_from([0, 1e5]),
    unit=st.sampled_from([1e-10, 1, 1e10]),
)
def test_matches_direct_differences(stored, arithmetic, accuracy, n_rows, n_points, n_features, offset, unit):
    rng = np.random.default_rng(n_rows)
    rows = rng.normal(size=(n_rows, n_features)) + offset * rng.integers(2, size=(n_rows, 1))
    rows = (rows * unit).astype(stored)
    points = rows[rng.integers(n_rows, size=n_points)]
    found = squared_distances(rows, points, arithmetic, accuracy)
    np.testing.assert_allclose(found, cdist(rows, points, "sqeuclidean"), rtol=2 * accuracy)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(n_rows=st.integers(1, 100), n_points=st.integers(1, 20), unit=st.sampled_from([1e-25, 1, 1e25]))
def test_roots_fill_their_array_and_nothing_beyond(dtype, n_rows, n_points, unit):
    rng = np.random.default_rng(n_rows)
    rows, points = (rng.normal(size=(n_rows, 3)) * unit).astype(dtype), rng.normal(size=(n_points, 3)) * unit
    out = np.full((n_rows + 2, n_points), -1, dtype)
    fill_distances(rows, points, out[1:-1], np.float64, 1e-10, root=True)
    np.testing.assert_allclose(out[1:-1], cdist(rows, points), rtol=1e-7)
    assert (out[[0, -1]] == -1).all()
