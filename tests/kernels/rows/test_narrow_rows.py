"""Rows of two or three features take loops of their own."""

import numpy as np
import pytest

from dclust.kernels.rows.finite import mark_complete_rows
from dclust.kernels.rows.interleave import interleave


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_narrow_rows_are_interleaved_and_marked_as_numpy_does(width):
    planes = np.random.default_rng(0).choice(np.float32([1, 2, 3, np.nan, -np.inf, 9]), (width, 203))
    rows, (complete, empty) = np.empty((201, width), np.float32), np.empty((2, 201), bool)
    interleave(planes, rows)
    np.testing.assert_array_equal(rows, planes.T[:201])
    mark_complete_rows(rows, np.float32(9), complete, empty)
    present = np.isfinite(rows) & (rows != 9)
    np.testing.assert_array_equal([complete, empty], [present.all(axis=1), ~present.any(axis=1)])
