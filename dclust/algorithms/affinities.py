"""The graphs that spectral clustering cuts. All are symmetric and float64, and no row is tied to itself."""

from typing import Any

import numpy as np

from dclust.algorithms.linkage_steps import prim_tree
from dclust.algorithms.neighbours import nearest_neighbours, thread_cuts
from dclust.engine.scheduling import on_threads
from dclust.kernels.pairwise import squared_distances

_STRIP = 128
# Affinities along a spanning tree are at least this, so that an outlier stays with its nearest rows.
_FLOOR = 1e-10
# Less than this is zero: products of such numbers are subnormal, and slow.
_LEAST_EXPONENT = -100


def neighbour_graph(rows: np.ndarray, n_neighbors: int) -> Any:
    """1 between mutual neighbours and 1/2 between one-sided ones. A row is the first of its own."""
    from scipy.sparse import csr_array

    indices = nearest_neighbours(rows, n_neighbors - 1).indices.ravel()
    starts = np.arange(0, len(indices) + 1, n_neighbors - 1)
    directed = csr_array((np.full(len(indices), 0.5), indices, starts), shape=(len(rows), len(rows)))
    return directed + directed.T


def gaussian_graph(rows: np.ndarray, gamma: float | None) -> tuple[np.ndarray, float, bool]:
    """exp(-gamma |x - y|^2), the gamma used, and whether it leaves most rows without any affinity.

    The default bandwidth is the 90th percentile of the edges of a minimum spanning tree: about the
    least that holds a cluster together, whatever its shape.
    """
    matrix = np.empty((len(rows), len(rows)))

    def on_strips(function: Any) -> None:
        def visit(cut: slice) -> None:
            for start in range(cut.start, cut.stop, _STRIP):
                function(slice(start, min(start + _STRIP, cut.stop)))

        on_threads(visit, thread_cuts(len(rows), len(rows) * (rows.shape[1] + 64)))

    def measure(strip: slice) -> None:
        matrix[strip] = squared_distances(rows[strip], rows)

    on_strips(measure)
    firsts, seconds, squared = prim_tree(matrix.__getitem__, len(rows))
    apart = squared[squared > 0]
    factor = gamma or (0.5 / float(np.quantile(apart, 0.9)) if len(apart) else 1.0)

    def weigh(strip: slice) -> None:
        values = matrix[strip]
        np.maximum(np.multiply(values, -factor, out=values), _LEAST_EXPONENT, out=values)
        np.exp(values, out=values)

    on_strips(weigh)
    along_tree = matrix[firsts, seconds]
    matrix[firsts, seconds] = matrix[seconds, firsts] = np.maximum(along_tree, _FLOOR)
    np.fill_diagonal(matrix, 0)
    return matrix, factor, bool(2 * np.count_nonzero(along_tree < _FLOOR) > len(along_tree))
