"""t-SNE's forces, without approximation, on the points from `first` to `last`.

`points` is (3, points padded to whole vectors), in float32, and q is 1 / (1 + |point - other|^2).
"""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.simd.operations import fma, lanes, load, splat, store, where
from dclust.kernels.simd.vectors import LANE_NUMBERS


@kernel(fastmath={"reassoc", "contract"})
def attract(
    points: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    probabilities: np.ndarray,
    first: int,
    last: int,
    sums: np.ndarray,
) -> None:
    """Fill `sums` (3, points) with the sums of p q (point - other) over the entries p of a CSR matrix."""
    xs, ys, zs = points[0], points[1], points[2]
    for point in range(first, last):
        pull_x = pull_y = pull_z = np.float32(0)
        for entry in range(np.uint64(starts[point]), np.uint64(starts[point + 1])):
            other = np.uint32(neighbours[entry])
            x, y, z = xs[point] - xs[other], ys[point] - ys[other], zs[point] - zs[other]
            strength = np.float32(probabilities[entry]) / (np.float32(1) + x * x + y * y + z * z)
            pull_x, pull_y, pull_z = pull_x + strength * x, pull_y + strength * y, pull_z + strength * z
        sums[0, point], sums[1, point], sums[2, point] = pull_x, pull_y, pull_z


@kernel
def repel(points: np.ndarray, n_points: int, first: int, last: int, sums: np.ndarray) -> None:
    """Fill `sums` (4, padded points) with the sums over all others of q^2 (point - other), and then of q.

    `first` is a multiple of the lanes.
    """
    n_padded, width = points.shape[1], lanes(points)
    for start in range(first, last, width):
        xs, ys, zs = load(points, start), load(points, n_padded + start), load(points, 2 * n_padded + start)
        numbers = load(LANE_NUMBERS, 0)
        push_x = push_y = push_z = closeness = splat(points, 0)
        for other in range(n_points):
            x, y, z = xs - points[0, other], ys - points[1, other], zs - points[2, other]
            q = 1 / fma(x, x, fma(y, y, fma(z, z, 1)))
            if 0 <= other - start < width:
                q = where(numbers == other - start, 0, q)
            closeness += q
            q *= q
            push_x, push_y, push_z = fma(q, x, push_x), fma(q, y, push_y), fma(q, z, push_z)
        store(sums, start, push_x)
        store(sums, n_padded + start, push_y)
        store(sums, 2 * n_padded + start, push_z)
        store(sums, 3 * n_padded + start, closeness)
