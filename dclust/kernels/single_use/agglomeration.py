"""The steps of agglomeration that touch every cluster: find the nearest, and merge two."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.pdist import SQUARED, WIDTH, sums_from
from dclust.kernels.simd.operations import bits, load, load_like, lowest_bit, smallest, splat, store

COMPLETE, AVERAGE, CENTROID, WARD = range(4)


@inlined
def _least(values: np.ndarray, start: int, count: int, barred: np.ndarray) -> tuple[int, float]:
    """Return the place and value of the first least entry. `barred` is padded, and infinite where it bars."""
    best, corner = np.inf, 0
    for first in range(0, count, WIDTH):
        piece = load_like(splat(barred, 0), values, start + first, count - first) + load(barred, first)
        if bits(piece < best):
            best = smallest(piece)
            corner = first + lowest_bit(bits(piece == best))
    return corner, best


@inlined
def _catch_up(
    matrix: np.ndarray, row: int, newest: np.ndarray, n_newest: int, seen: np.ndarray, born: np.ndarray
) -> None:
    """Copy into a row its distances to the clusters merged since it was read. A merge writes only its own."""
    place = n_newest - 1
    while place >= 0 and born[newest[place]] > seen[row]:
        matrix[row, newest[place]] = matrix[newest[place], row]
        place -= 1
    if n_newest:
        seen[row] = born[newest[n_newest - 1]]


@kernel
def nearest_in_matrix(
    matrix: np.ndarray, barred: np.ndarray, history: np.ndarray, n_newest: int, row: int, favoured: int
) -> tuple[int, float]:
    """Return the cluster nearest to a row, which is `favoured` on a tie, and its distance.

    `history` holds the merged clusters by age, the last merge that each row has seen, and its own.
    """
    _catch_up(matrix, row, history[0], n_newest, history[1], history[2])
    barred[row] = np.inf
    other, distance = _least(matrix, row * len(matrix), len(matrix), barred)
    barred[row] = 0
    return favoured if favoured >= 0 and matrix[row, favoured] <= distance else other, distance


@kernel
def merge_in_matrix(
    matrix: np.ndarray,
    barred: np.ndarray,
    history: np.ndarray,
    n_newest: int,
    sizes: np.ndarray,
    method: int,
    gone: int,
    kept: int,
) -> int:
    """Merge the cluster `gone` into `kept`, and return the new `n_newest`.

    Distances follow the recurrence of Lance and Williams, with SciPy's order of operations.
    """
    newest, seen, born = history[0], history[1], history[2]
    _catch_up(matrix, gone, newest, n_newest, seen, born)
    _catch_up(matrix, kept, newest, n_newest, seen, born)
    x, y, n_x, n_y, apart = matrix[gone], matrix[kept], sizes[gone], sizes[kept], matrix[gone, kept]
    for i in range(len(y)):
        if method == COMPLETE:
            y[i] = max(x[i], y[i])
        elif method == AVERAGE:
            y[i] = (n_x * x[i] + n_y * y[i]) / (n_x + n_y)
        elif method == CENTROID:
            mixed = n_x * x[i] * x[i] + n_y * y[i] * y[i] - n_x * n_y * apart * apart / (n_x + n_y)
            y[i] = np.sqrt(max(mixed / (n_x + n_y), 0.0))
        else:
            n_i, t = sizes[i], 1.0 / (n_x + n_y + sizes[i])
            mixed = (n_i + n_x) * t * x[i] * x[i] + (n_i + n_y) * t * y[i] * y[i] - n_i * t * apart * apart
            y[i] = np.sqrt(max(mixed, 0.0))
    sizes[kept], barred[gone] = n_x + n_y, np.inf
    seen[kept] = born[kept] = seen[kept] + 1
    count = 0
    for place in range(n_newest):
        newest[count] = cluster = newest[place]
        count += 1 if cluster != gone and cluster != kept else 0
    newest[count] = kept
    return count + 1


@kernel
def nearest_centroid(
    panels: np.ndarray, shares: np.ndarray, barred: np.ndarray, costs: np.ndarray, count: int, slot: int
) -> tuple[int, float]:
    """Fill `costs` with squared distances over the sums of shares, and find the least."""
    sums_from(panels, slot, count, SQUARED, costs)
    for first in range(0, count, WIDTH):
        store(costs, first, load(costs, first) / (load(shares, first) + shares[slot]))
    costs[slot] = np.inf
    return _least(costs, 0, count, barred)


@kernel
def grow_tree(
    distances: np.ndarray, joined: int, barred: np.ndarray, reach: np.ndarray, sources: np.ndarray
) -> tuple[int, float]:
    """Take a step of Prim's algorithm: take in a point, given its distances, and name the next."""
    barred[joined] = np.inf
    for i in range(len(reach)):
        closer = distances[i] < reach[i]
        reach[i], sources[i] = distances[i] if closer else reach[i], joined if closer else sources[i]
    return _least(reach, 0, len(reach), barred)
