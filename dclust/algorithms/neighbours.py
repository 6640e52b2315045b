"""Exact nearest neighbours: from a tree at low dimension, else from the tile."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dclust.engine.threads import on_threads, thread_cuts
from dclust.kernels.distance.panels import frame_for
from dclust.kernels.distance.tile import Points, pack_points
from dclust.kernels.neighbours.search import search


class Neighbours(NamedTuple):
    """Each row's nearest points. Both arrays are (rows, k), nearest first."""

    indices: np.ndarray  # int64
    distances: np.ndarray  # float64, unsquared


class NeighbourIndex:
    """Points prepared for queries. Each process prepares its own, on first use."""

    def __init__(self, points: np.ndarray, power: float = 2) -> None:
        """Keep the points, and choose the search. Any Minkowski `power` but 2 needs the tree."""
        self.points, self.power = np.ascontiguousarray(points), power
        self._uses_tree = power != 2 or tree_is_faster(*points.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.points, self.power)

    def query(self, rows: np.ndarray, k: int) -> Neighbours:
        """The `k` nearest points to each row, on the calling thread. There must be that many."""
        if self._uses_tree:
            distances, indices = self._tree.query(rows, k, p=self.power)
            return Neighbours(indices.reshape(-1, k), distances.reshape(-1, k))
        index = self if np.can_cast(rows.dtype, self.points.dtype) else self._in_float64
        rows = np.ascontiguousarray(rows, index.points.dtype)
        indices, squared = search(rows, index.points, index._packed, k)
        return Neighbours(indices, np.sqrt(squared, out=squared))

    def query_on_threads(self, rows: np.ndarray, k: int) -> Neighbours:
        """Answer `query` on this process's threads, for a task that holds all the rows."""
        _ = self._tree if self._uses_tree else self._packed  # once for all threads
        pieces = [rows[cut] for cut in thread_cuts(len(rows), self.points.size)]
        return Neighbours(
            *map(np.concatenate, zip(*on_threads(partial(self.query, k=k), pieces), strict=True))
        )

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points, balanced_tree=False)

    @cached_property
    def _packed(self) -> Points:
        return pack_points(self.points, frame_for(self.points), np.float32)

    @cached_property
    def _in_float64(self) -> "NeighbourIndex":
        return NeighbourIndex(self.points.astype(np.float64))


def nearest_neighbours(rows: np.ndarray, k: int) -> Neighbours:
    """Each row's `k` nearest other rows, found on this process's threads. `k` is below the row count."""
    indices, distances = NeighbourIndex(rows).query_on_threads(rows, k + 1)
    # Among duplicates a row need not come first in its own list, or be in it at all.
    is_self = indices == np.arange(len(rows))[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)
    return Neighbours(indices[~is_self].reshape(len(rows), k), distances[:, 1:].copy())


def tree_is_faster(n_points: int, n_features: int) -> bool:
    """Whether a tree beats the tile. Its cost doubles with each feature; the tile's grows with points."""
    return n_features < 16 and n_points > 2000 << n_features


def search_seconds(n_rows: int, n_features: int) -> float:
    """Estimate the time that one core takes to find the neighbours of every row."""
    if tree_is_faster(n_rows, n_features):
        return n_rows * 1e-6 * 2**n_features
    return pair_seconds(n_rows**2, n_features)


def pair_seconds(n_pairs: float, n_features: int) -> float:
    """Estimate the time that one core takes to measure so many pairs on the tile."""
    return n_pairs * (n_features + 8) * 2e-11
