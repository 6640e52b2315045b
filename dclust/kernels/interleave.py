"""From one plane per feature to one row per cell, and which rows are complete."""

import numpy as np

from dclust.kernels.compile import kernel

_TILE_VALUES = 4096
_CACHE_LINE_ROWS = 16


@kernel
def interleave(planes: np.ndarray, rows: np.ndarray) -> None:
    """`rows[...] = planes.T`, a tile at a time, so that both are touched at the speed of memory."""
    n_features, n_rows = planes.shape
    step = max(_CACHE_LINE_ROWS, _TILE_VALUES // n_features)
    for start in range(0, n_rows, step):
        tile = rows[start : start + step]
        for feature in range(n_features):
            plane = planes[feature, start : start + step]
            for i in range(len(plane)):
                tile[i, feature] = plane[i]


@kernel
def mark_finite_rows(rows: np.ndarray, finite: np.ndarray) -> None:
    for i in range(len(rows)):
        found = False
        for j in range(rows.shape[1]):
            found |= not abs(rows[i, j]) < np.inf
        finite[i] = not found
