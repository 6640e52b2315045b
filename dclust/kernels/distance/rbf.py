"""Sums of Gaussian bumps about some points, without a matrix of rows by points."""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.distance.pairwise import panel_distances
from dclust.kernels.distance.panels import frame_for, new_panels, pack_rows
from dclust.kernels.distance.tile import Points, pack_points
from dclust.kernels.simd.exponential import exp
from dclust.kernels.simd.operations import lanes, load, maximum, store
from dclust.kernels.simd.products import products
from dclust.kernels.simd.vectors import GROUP, aligned_zeros, padded

# Beyond this a value is one that no sum could notice, and its products may be subnormal and slow.
LEAST_EXPONENT = -300
_ACCURACY = 1e-10


def rbf_products(rows: np.ndarray, points: np.ndarray, gamma: float, matrix: np.ndarray) -> np.ndarray:
    """Return exp(-gamma |row - point|^2) @ matrix, in float64. The rows and the points have one dtype."""
    packed = pack_points(points, frame_for(points), np.float64)
    panels = new_panels(1, rows.shape[1], np.float64)
    bumps = aligned_zeros((len(packed.packed) * GROUP, panels.shape[2]), np.float64)
    columns = np.zeros((padded(matrix.shape[1], GROUP), len(points)))
    columns[: matrix.shape[1]] = matrix.T
    result = np.empty((len(rows), matrix.shape[1]))
    _fill(rows, points, packed, panels, bumps, gamma, columns, result)
    return result


@kernel
def _fill(
    rows: np.ndarray,
    points: np.ndarray,
    packed: Points,
    panels: np.ndarray,
    bumps: np.ndarray,
    gamma: float,
    columns: np.ndarray,
    result: np.ndarray,
) -> None:
    width, n_points, unscale = lanes(panels), len(points), 1 / packed.frame.scale
    sums = np.empty((len(columns), width))
    for start in range(0, len(rows), width):
        count = min(width, len(rows) - start)
        norms = pack_rows(rows, None, start, count, packed.frame, panels, 0)
        panel_distances(rows, start, panels, 0, norms, points, packed, _ACCURACY, bumps)
        for point in range(n_points):
            exponents = load(bumps, point * width) * unscale * unscale * -gamma
            store(bumps, point * width, exp(maximum(exponents, LEAST_EXPONENT)))
        for first in range(0, len(columns), GROUP):
            found = products(columns, (first * n_points, n_points, 1), bumps, 0, n_points, None, 0)
            for member in range(GROUP):
                store(sums, (first + member) * width, found[member])
        for lane in range(count):
            for column in range(result.shape[1]):
                result[start + lane, column] = sums[column, lane]
