import numpy as np
import pytest

from dclust.kernels.rows.norms import has_direction, unit_rows


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_unit_rows_at_any_scale(unit):
    rows = np.array([[3.0, 0, -4], [0, 0, 0], [0, 0, 2]]) * unit
    np.testing.assert_allclose(unit_rows(rows), [[0.6, 0, -0.8], [0, 0, 0], [0, 0, 1]], rtol=1e-15)
    assert has_direction(rows).tolist() == [True, False, True]


def test_float32_rows_can_give_float64_directions():
    rows = np.random.default_rng(0).normal(size=(20, 11)).astype(np.float32)
    wide = rows.astype(np.float64)
    expected = wide / np.linalg.norm(wide, axis=1, keepdims=True)
    np.testing.assert_allclose(unit_rows(rows, np.float64), expected, rtol=1e-15)
