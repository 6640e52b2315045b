"""Distances by direct differences in float64, summed feature by feature.

That is three times the tile's work, but it rounds as SciPy's `pdist` does, so that ties fall alike.
"""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.operations import Vector, load, maximum, splat, sqrt, store, store_first
from dclust.kernels.simd.vectors import in_strips, n_lanes

WIDTH = n_lanes(np.float64)
EUCLIDEAN, SQUARED, MANHATTAN = range(3)
_STRIP = 64


def as_panels(points: np.ndarray) -> np.ndarray:
    """Return the points as (panels, features, WIDTH): point p is `[p // WIDTH, :, p % WIDTH]`."""
    return in_strips(points.T, np.float64)


@inlined
def _term(gap: Vector, kind: int) -> Vector:
    return maximum(gap, 0.0 - gap) if kind == MANHATTAN else gap * gap


@kernel
def fill_matrix(rows: np.ndarray, panels: np.ndarray, kind: int, out: np.ndarray) -> None:
    """Fill `out` with the distances from each float64 row to as many points as `out` has columns."""
    n_features, n_points, last = rows.shape[1], out.shape[1], len(rows) - 1
    for strip in range(0, len(rows), _STRIP):
        for first in range(0, n_points, WIDTH):
            for row in range(strip, min(strip + _STRIP, len(rows)), 4):
                a, b, c, d = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
                sum_a = sum_b = sum_c = sum_d = splat(out, 0)
                for feature in range(n_features):
                    values = load(panels, first * n_features + feature * WIDTH)
                    sum_a += _term(values - rows[a, feature], kind)
                    sum_b += _term(values - rows[b, feature], kind)
                    sum_c += _term(values - rows[c, feature], kind)
                    sum_d += _term(values - rows[d, feature], kind)
                for line, sums in ((a, sum_a), (b, sum_b), (c, sum_c), (d, sum_d)):
                    result = sqrt(sums) if kind == EUCLIDEAN else sums
                    store_first(out, line * n_points + first, result, n_points - first)


@kernel
def sums_from(panels: np.ndarray, point: int, n_points: int, kind: int, out: np.ndarray) -> None:
    """Fill `out`, padded to whole panels, with one point's distances to the first `n_points`, unrooted."""
    n_features = panels.shape[1]
    for first in range(0, n_points, WIDTH):
        sums = splat(out, 0)
        for feature in range(n_features):
            values = load(panels, first * n_features + feature * WIDTH)
            sums += _term(values - panels[point // WIDTH, feature, point % WIDTH], kind)
        store(out, first, sums)
