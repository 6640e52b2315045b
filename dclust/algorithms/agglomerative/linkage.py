"""The merges of each linkage, by whichever method suits the shape of the input."""

from typing import Literal

import numpy as np

from dclust.algorithms.agglomerative.linkage_rounds import boruvka_tree, nearest_partners, ward_rounds
from dclust.algorithms.agglomerative.linkage_steps import (
    CentroidClusters,
    MatrixClusters,
    Merges,
    closest_first,
    distance_matrix,
    nearest_neighbour_chain,
    prim_tree,
    shares_for,
)
from dclust.algorithms.demand import Demand
from dclust.algorithms.neighbours import pair_seconds
from dclust.kernels.distance.pdist import EUCLIDEAN, MANHATTAN, SQUARED, WIDTH, as_panels, sums_from
from dclust.kernels.single_use.agglomeration import AVERAGE, CENTROID, COMPLETE, WARD

Linkage = Literal["ward", "complete", "average", "single", "centroid"]

_METHODS = {"complete": COMPLETE, "average": AVERAGE, "centroid": CENTROID, "ward": WARD}
# Up to here a matrix is quick, and its merges are SciPy's even among ties.
_SMALL = 2000
# Scanning wide centroids is slower than keeping their distances, for as long as those take under 3 GB.
_WIDE, _MOST_CENTROID_ROWS = 48, 20_000


def uses_matrix(linkage: Linkage, n_rows: int, n_features: int) -> bool:
    if linkage == "centroid" and n_features >= _WIDE:
        return n_rows <= _MOST_CENTROID_ROWS
    return n_rows <= _SMALL or linkage in ("complete", "average")


def linkage_demand(linkage: Linkage, n_rows: int, n_features: int, kind: int | None) -> Demand:
    """Estimate the memory and time of a linkage. `kind` is None for precomputed distances."""
    n_pairs, linear_bytes = n_rows**2, n_rows * (36 * n_features + 300)
    if kind is None:
        return Demand(9 * n_pairs, 4e-9 * n_pairs)
    if uses_matrix(linkage, n_rows, n_features):
        return Demand(8 * n_pairs + linear_bytes, 4e-9 * n_pairs, 3 * pair_seconds(n_pairs, n_features))
    if linkage == "centroid" or kind == MANHATTAN:
        return Demand(linear_bytes, 10 * pair_seconds(n_pairs, n_features))
    return Demand(linear_bytes, threaded_seconds=3 * pair_seconds(n_pairs, n_features))


def link_distances(matrix: np.ndarray, sizes: np.ndarray, linkage: Linkage) -> Merges:
    """Return the merges in order, from symmetric float64 distances, which are overwritten."""
    if linkage == "single":
        return prim_tree(matrix.__getitem__, len(matrix)).by_height()
    clusters = MatrixClusters(matrix, sizes, _METHODS[linkage])
    if linkage == "centroid":
        return closest_first(
            clusters, *map(np.array, zip(*map(clusters.nearest, range(len(matrix))), strict=True))
        )
    return nearest_neighbour_chain(clusters).by_height()


def link_rows(rows: np.ndarray, sizes: np.ndarray, linkage: Linkage, kind: int) -> Merges:
    """Return the merges in order. A row of size w counts as w copies of it. `kind` is as in `pdist.py`."""
    # A power of two changes no digit, and keeps squares within range whatever the units.
    exponent = int(np.frexp(max(rows.max(), -rows.min()))[1])
    rows = np.ldexp(rows, -exponent, dtype=np.float64)
    if uses_matrix(linkage, *rows.shape):
        matrix = distance_matrix(rows, kind)
        if linkage == "ward" and (sizes != 1).any():
            matrix /= np.sqrt(np.add.outer(*[shares_for(sizes, ward=True)] * 2))
        merges = link_distances(matrix, sizes, linkage)
    else:
        copies, distinct, sizes = _merge_copies(rows, sizes)
        merges = Merges.joined([copies, _link_distinct(rows[distinct], sizes, linkage, kind).among(distinct)])
    return merges._replace(heights=np.ldexp(merges.heights, 2 * exponent if kind == SQUARED else exponent))


def _merge_copies(rows: np.ndarray, sizes: np.ndarray) -> tuple[Merges, np.ndarray, np.ndarray]:
    """Merge identical rows first, and return those merges, the rows left and their sizes.

    Copies all tie, so a round could merge only two.
    """
    whole_rows = rows.view(f"V{rows[0].nbytes}")[:, 0]
    _, distinct, group = np.unique(whole_rows, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(distinct[group] != np.arange(len(rows)))
    copies = Merges(distinct[group[repeats]], repeats, np.zeros(len(repeats)))
    return copies, distinct, np.bincount(group, sizes)


def _link_distinct(rows: np.ndarray, sizes: np.ndarray, linkage: Linkage, kind: int) -> Merges:
    if kind == MANHATTAN:
        panels, sums = as_panels(rows), np.empty(len(rows) + WIDTH)
        return prim_tree(
            lambda row: sums_from(panels, row, len(rows), kind, sums) or sums, len(rows)
        ).by_height()
    if linkage == "single":
        edges = boruvka_tree(rows).by_height()
        return edges if kind == EUCLIDEAN else edges._replace(heights=edges.heights**2)
    # Centroids far from the origin would lose the digits that tell them apart.
    rows -= np.median(rows[:: 1 + len(rows) // 32], axis=0)
    if linkage == "ward":
        return ward_rounds(rows, sizes).by_height()
    every = np.arange(len(rows))
    nearest = nearest_partners(rows, every, every, shares_for(sizes, ward=False))
    return closest_first(CentroidClusters(rows, sizes, ward=False), *nearest)
