"""The graphs that spectral clustering cuts. All are symmetric and float64, and no row is tied to itself."""

from typing import Any

import numpy as np

from dclust.algorithms.agglomerative.linkage_steps import prim_tree
from dclust.algorithms.neighbours import nearest_neighbours
from dclust.engine.threads import on_strips
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.neighbours.forest import linkage_matrix

_STRIP = 128
_GROUP = 10
# Affinities along a spanning tree are at least this, so that an outlier stays with its nearest rows.
_FLOOR = 1e-10
_NEAREST_FLOOR = 0.6  # to a row's nearest, by default: the affinity at one bandwidth
# Far below the floor, and far above the subnormal numbers that would slow a factorisation.
_LEAST_EXPONENT = -100


def neighbour_graph(rows: np.ndarray, n_neighbors: int) -> Any:
    """Return a graph with 1 between mutual neighbours and 1/2 between one-sided ones.

    `n_neighbors` counts the row itself.
    """
    from scipy.sparse import csr_array

    indices = nearest_neighbours(rows, n_neighbors - 1).indices.ravel()
    starts = np.arange(0, len(indices) + 1, n_neighbors - 1)
    directed = csr_array((np.full(len(indices), 0.5), indices, starts), shape=(len(rows), len(rows)))
    return directed + directed.T


def gaussian_graph(rows: np.ndarray, gamma: float | None, n_clusters: int) -> tuple[np.ndarray, float, bool]:
    """exp(-gamma |x - y|^2), the gamma of most rows, and whether most are left without any affinity."""
    matrix, row_work = np.empty((len(rows), len(rows))), len(rows) * (rows.shape[1] + 64)

    def measure(strip: slice) -> None:
        matrix[strip] = squared_distances(rows[strip], rows)

    on_strips(measure, len(rows), row_work, _STRIP)
    tree = prim_tree(matrix.__getitem__, len(rows)).by_height()
    merges, floors = linkage_matrix(*tree), np.full(len(rows) - 1, _FLOOR)
    if gamma is None:
        gammas = _default_gammas(merges, min(_GROUP, len(rows) / n_clusters / 4))
        # Lone outliers would otherwise be tied only to each other, by their wide kernels.
        floors[merges[:, 0] < len(rows)] = _NEAREST_FLOOR
    else:
        gammas = np.full(len(rows), float(gamma))
    roots = np.sqrt(gammas)

    def weigh(strip: slice) -> None:
        values = matrix[strip]
        values *= np.multiply.outer(-roots[strip], roots)
        np.exp(np.maximum(values, _LEAST_EXPONENT, out=values), out=values)

    on_strips(weigh, len(rows), row_work, _STRIP)
    along_tree = matrix[tree.firsts, tree.seconds]
    matrix[tree.firsts, tree.seconds] = matrix[tree.seconds, tree.firsts] = np.maximum(along_tree, floors)
    np.fill_diagonal(matrix, 0)
    return matrix, float(gammas.max()), bool(2 * np.count_nonzero(along_tree < _FLOOR) > len(along_tree))


def _default_gammas(merges: np.ndarray, group: float) -> np.ndarray:
    """Return each row's gamma, from single linkage on squared distances. A pair takes the geometric mean.

    The bandwidth is the 90th percentile of the heights: about the least that holds a cluster together,
    whatever its shape. Where rows are sparser it is the length at which they first join a `group` of
    rows, or else a few stragglers would be the cheapest cut.
    """
    apart, n_rows = merges[merges[:, 2] > 0, 2], len(merges) + 1
    joining = np.zeros(2 * n_rows - 1)
    sizes = np.concatenate([np.ones(n_rows), merges[:, 3]])
    for node, (first, second, height, _) in reversed(list(enumerate(merges.tolist(), n_rows))):
        for child in (int(first), int(second)):
            if sizes[child] < group:
                joining[child] = height if sizes[node] >= group else joining[node]
    return 0.5 / np.maximum(joining[:n_rows], np.quantile(apart, 0.9) if len(apart) else 1.0)
