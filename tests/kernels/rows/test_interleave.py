import numpy as np
import pytest

from dclust.kernels.rows.interleave import interleave


@pytest.mark.parametrize(("stored", "working"), [("u1", "f4"), ("i2", "f4"), ("u2", "f4"), ("f8", "f8")])
def test_planes_become_rows(stored, working):
    rng = np.random.default_rng(0)
    for shape in [(1, 40), (3, 40), (4, 15), (4, 16), (7, 3001), (301, 70)]:
        planes = rng.integers(-(2**15), 2**15, shape).astype(stored)
        rows = np.empty(shape[::-1], working)
        interleave(planes, rows)
        np.testing.assert_array_equal(rows, planes.T)
