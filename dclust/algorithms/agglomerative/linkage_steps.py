"""Agglomeration one merge at a time: two ways to hold the clusters, and three ways to order the merges.

The orders are those of Müllner, "Modern hierarchical, agglomerative clustering algorithms", 2011.
A cluster goes by the number of one of its rows.
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from dclust.engine.threads import on_threads, thread_cuts
from dclust.kernels.distance.pdist import WIDTH, as_panels, fill_matrix
from dclust.kernels.single_use.agglomeration import (
    grow_tree,
    merge_in_matrix,
    nearest_centroid,
    nearest_in_matrix,
)


class Merges(NamedTuple):
    firsts: np.ndarray  # a row of one side
    seconds: np.ndarray  # a row of the other
    heights: np.ndarray

    @classmethod
    def listed(cls, merges: list[tuple[int, int, float]]) -> Self:
        table = np.array(merges, np.float64).reshape(-1, 3)
        return cls(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2].copy())

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def among(self, rows: np.ndarray) -> Self:
        """In terms of the numbers that the rows have elsewhere."""
        return type(self)(rows[self.firsts], rows[self.seconds], self.heights)

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(values[which] for values in self))

    def by_height(self) -> Self:
        return self.take(np.argsort(self.heights, kind="stable"))


def distance_matrix(rows: np.ndarray, kind: int) -> np.ndarray:
    """Return all distances between float64 rows, found on threads. `kind` is as in `pdist.py`."""
    panels, matrix = as_panels(rows), np.empty((len(rows), len(rows)))
    cuts = thread_cuts(len(rows), 4 * len(rows) * (rows.shape[1] + 16))
    on_threads(lambda cut: fill_matrix(rows[cut], panels, kind, matrix[cut]), cuts)
    return matrix


def _none_barred(count: int) -> np.ndarray:
    barred = np.full(count + WIDTH, np.inf)
    barred[:count] = 0
    return barred


class MatrixClusters:
    """Clusters known by their distances, which are overwritten. Only rows are scanned, never columns."""

    def __init__(self, matrix: np.ndarray, sizes: np.ndarray, method: int) -> None:
        self._arrays = matrix, _none_barred(len(matrix)), np.zeros((3, len(matrix)), np.int64)
        self._sizes, self._method, self._n_merged = sizes.copy(), method, 0

    def __len__(self) -> int:
        return len(self._sizes)

    def nearest(self, cluster: int, favoured: int = -1) -> tuple[int, float]:
        return nearest_in_matrix(*self._arrays, self._n_merged, cluster, favoured)

    def merge(self, gone: int, kept: int) -> None:
        self._n_merged = merge_in_matrix(*self._arrays, self._n_merged, self._sizes, self._method, gone, kept)


class CentroidClusters:
    """Clusters known by their centroids, in linear memory. The live ones fill the first slots."""

    def __init__(self, centroids: np.ndarray, sizes: np.ndarray, ward: bool) -> None:
        self._panels, self._sizes, self._ward = as_panels(centroids), sizes.tolist(), ward
        self._shares = np.pad(shares_for(sizes, ward), (0, WIDTH), constant_values=1)
        self._barred, self._costs = _none_barred(len(sizes)), np.empty(len(sizes) + WIDTH)
        self._slots, self._clusters = list(range(len(sizes))), list(range(len(sizes)))

    def __len__(self) -> int:
        return len(self._sizes)

    def nearest(self, cluster: int, favoured: int = -1) -> tuple[int, float]:
        arrays = self._panels, self._shares, self._barred, self._costs
        slot, cost = nearest_centroid(*arrays, len(self._clusters), self._slots[cluster])
        is_tied = favoured >= 0 and self._costs[self._slots[favoured]] <= cost
        return favoured if is_tied else self._clusters[slot], cost**0.5

    def merge(self, gone: int, kept: int) -> None:
        freed, grown, last = self._slots[gone], self._slots[kept], len(self._clusters) - 1
        self._sizes[kept] += self._sizes[gone]
        centroid = self._centroid(grown)
        centroid += (self._centroid(freed) - centroid) * (self._sizes[gone] / self._sizes[kept])
        self._shares[grown] = 0.5 / self._sizes[kept] if self._ward else 0.5
        self._centroid(freed)[:], self._shares[freed] = self._centroid(last), self._shares[last]
        self._clusters[freed] = self._clusters[last]
        self._slots[self._clusters.pop()], self._barred[last] = freed, np.inf

    def _centroid(self, slot: int) -> np.ndarray:
        return self._panels[slot // WIDTH, :, slot % WIDTH]


def shares_for(sizes: np.ndarray, ward: bool) -> np.ndarray:
    """Return each cluster's share. A pair's squared height is its squared distance over its shares' sum."""
    return 0.5 / sizes if ward else np.full(len(sizes), 0.5)


Clusters = MatrixClusters | CentroidClusters


def nearest_neighbour_chain(clusters: Clusters) -> Merges:
    """Return the merges, not in order of height, of a linkage in which no merge brings clusters closer."""
    merges: list[tuple[int, int, float]] = []
    chain: list[int] = []
    in_chain, alive, lowest = [False] * len(clusters), [True] * len(clusters), 0
    while len(merges) < len(alive) - 1:
        if not chain:
            lowest = alive.index(True, lowest)
            chain, in_chain[lowest] = [lowest], True
        last = chain[-1]
        other, height = clusters.nearest(last, chain[-2] if len(chain) > 1 else -1)
        if not in_chain[other]:
            chain.append(other)
            in_chain[other] = True
            continue
        # It is the last but one, unless rounding has bent a tie.
        while in_chain[other]:
            in_chain[chain.pop()] = False
        gone, kept = min(last, other), max(last, other)
        clusters.merge(gone, kept)
        alive[gone] = False
        merges.append((gone, kept, height))
    return Merges.listed(merges)


def closest_first(clusters: Clusters, partners: np.ndarray, heights: np.ndarray) -> Merges:
    """Return the merges in order, for any linkage, given each row's nearest.

    An entry of the queue whose partner has merged is a lower bound.
    """
    merges: list[tuple[int, int, float]] = []
    versions = [0] * len(clusters)  # -1 once a cluster is gone
    queue = [
        (height, row, other, 0, 0)
        for row, (height, other) in enumerate(zip(heights.tolist(), partners.tolist(), strict=True))
    ]
    heapq.heapify(queue)
    while len(merges) < len(versions) - 1:
        height, cluster, other, version, other_version = heapq.heappop(queue)
        if versions[cluster] != version:
            continue
        if versions[other] == other_version:
            gone, cluster = min(cluster, other), max(cluster, other)
            clusters.merge(gone, cluster)
            versions[gone], versions[cluster] = -1, versions[cluster] + 1
            merges.append((gone, cluster, height))
        other, height = clusters.nearest(cluster)
        heapq.heappush(queue, (height, cluster, other, versions[cluster], versions[other]))
    return Merges.listed(merges)


def prim_tree(distances_from: Callable[[int], np.ndarray], n_rows: int) -> Merges:
    """The edges of a minimum spanning tree, in the order in which it grows from the first row."""
    barred, reach, sources = _none_barred(n_rows), np.full(n_rows, np.inf), np.zeros(n_rows, np.int64)
    edges, row = [], 0
    for _ in range(n_rows - 1):
        row, length = grow_tree(distances_from(row), row, barred, reach, sources)
        edges.append((sources[row], row, length))
    return Merges.listed(edges)
