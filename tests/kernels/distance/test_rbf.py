import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dclust.kernels.distance.rbf import rbf_products


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(
    n_rows=st.integers(1, 70),
    n_points=st.integers(1, 20),
    n_features=st.integers(1, 40),
    n_columns=st.integers(1, 20),
    offset=st.sampled_from([0, 1e5]),
    unit=st.sampled_from([1e-10, 1, 1e10]),
    sharpness=st.sampled_from([1e-3, 1, 1e3]),
)
def test_matches_the_whole_matrix(dtype, n_rows, n_points, n_features, n_columns, offset, unit, sharpness):
    rng = np.random.default_rng(n_rows)
    rows = rng.normal(size=(n_rows, n_features)) + offset * rng.integers(2, size=(n_rows, 1))
    rows = (rows * unit).astype(dtype)
    points, matrix = rows[rng.integers(n_rows, size=n_points)], rng.normal(size=(n_points, n_columns))
    gamma = sharpness / unit**2 / n_features
    expected = np.exp(-gamma * cdist(rows, points, "sqeuclidean")) @ matrix
    np.testing.assert_allclose(rbf_products(rows, points, gamma, matrix), expected, rtol=0, atol=1e-9)
