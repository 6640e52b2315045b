"""Squared distances by direct differences in float64, which settle the close calls of the tiles."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.operations import fma, lanes, load_like, splat, total
from dclust.kernels.simd.vectors import FLOAT64


@inlined
def squared_distance(rows: np.ndarray, row: int, points: np.ndarray, point: int) -> float:
    n_features, width = rows.shape[1], lanes(FLOAT64)
    sums = splat(FLOAT64, 0)
    n_whole = n_features // width * width
    for feature in range(0, n_whole, width):
        difference = load_like(sums, rows, row * n_features + feature, None)
        difference -= load_like(sums, points, point * n_features + feature, None)
        sums = fma(difference, difference, sums)
    if n_whole < n_features:
        difference = load_like(sums, rows, row * n_features + n_whole, n_features - n_whole)
        difference -= load_like(sums, points, point * n_features + n_whole, n_features - n_whole)
        sums = fma(difference, difference, sums)
    return total(sums)


@kernel
def distances_to(rows: np.ndarray, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the squared distance from each row to the point that its label names."""
    squared = np.empty(len(rows))
    for row in range(len(rows)):
        squared[row] = squared_distance(rows, row, points, labels[row])
    return squared
