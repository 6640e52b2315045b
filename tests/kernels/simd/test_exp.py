import numba
import numpy as np
import pytest

from dclust.kernels.simd.exponential import exp
from dclust.kernels.simd.operations import lanes, load, store


@numba.njit
def exponentiate(values):
    for start in range(0, len(values), lanes(values)):
        store(values, start, exp(load(values, start)))
    return values


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 86), (np.float64, 707)])
def test_exp(dtype, limit):
    values = np.linspace(-limit, limit, 2**16, dtype=dtype)
    expected = np.exp(values.astype(np.float64))
    np.testing.assert_allclose(exponentiate(values), expected, rtol=2 * np.finfo(dtype).eps)
    special = np.resize(np.array([0, -np.inf, -1e4, np.nan], dtype), 64)
    np.testing.assert_array_equal(exponentiate(special)[:4], [1, 0, 0, np.nan])
