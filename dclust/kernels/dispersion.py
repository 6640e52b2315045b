"""How the rows of each cluster lie about its mean, in float64. `codes` number the clusters from 0."""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.simd import fma, lanes, load, load_like, splat, store
from dclust.kernels.tile import FLOAT64, squared_distance


def cluster_moments(
    rows: np.ndarray, codes: np.ndarray, n_clusters: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cluster's size, mean and sum of squared distances to the mean. None may be empty."""
    sizes = np.zeros(n_clusters, np.int64)
    origins, sums, squares = _add_offsets(rows, codes, sizes)
    n_features = rows.shape[1]
    shifts = sums[:, :n_features] / sizes[:, None]
    scatters = squares.sum(axis=1) - sizes * np.einsum("ij,ij->i", shifts, shifts)
    return sizes, origins[:, :n_features] + shifts, np.maximum(scatters, 0)


@kernel
def _add_offsets(
    rows: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Offsets are from each cluster's first row, so that a distant cluster keeps its precision."""
    n_features, width = rows.shape[1], lanes(FLOAT64)
    n_padded = -(-n_features // width) * width
    origins, sums = np.zeros((len(sizes), n_padded)), np.zeros((len(sizes), n_padded))
    squares = np.zeros((len(sizes), width))
    like = splat(FLOAT64, 0)
    for row in range(len(rows)):
        code = codes[row]
        if sizes[code] == 0:
            for feature in range(n_features):
                origins[code, feature] = rows[row, feature]
        sizes[code] += 1
        square = load(squares, code * width)
        for feature in range(0, n_features, width):
            at = code * n_padded + feature
            offset = load_like(like, rows, row * n_features + feature, n_features - feature)
            offset -= load(origins, at)
            store(sums, at, load(sums, at) + offset)
            square = fma(offset, offset, square)
        store(squares, code * width, square)
    return origins, sums, squares


@kernel
def add_distances(rows: np.ndarray, codes: np.ndarray, means: np.ndarray, sums: np.ndarray) -> None:
    """Add each row's distance from its cluster's mean to that cluster's sum."""
    for row in range(len(rows)):
        sums[codes[row]] += np.sqrt(squared_distance(rows, row, means, codes[row]))
