"""DBSCAN's three steps, in memory linear in rows: find the core rows, connect them, and label the rest."""

from functools import cached_property
from typing import Any

import numpy as np

from dclust.algorithms.density.box_trees import Guide
from dclust.engine.block import NOISE
from dclust.engine.context import local_threads
from dclust.engine.threads import on_threads, thread_cuts
from dclust.kernels.neighbours.boxes import LEAF, Tree
from dclust.kernels.neighbours.density import (
    UNREACHED,
    Ball,
    Probe,
    connect,
    lowest_in_nodes,
    reach,
    weigh_neighbourhoods,
)
from dclust.kernels.neighbours.forest import numbered, unite_pairs

# Each of these threads keeps its own sets.
MOST_CONNECTING_THREADS = 8
_CONNECTING_TURNS = 8


class Cores:
    """Labelled core rows. Another row takes the lowest label among those within its ball, or is noise."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, ball: Ball) -> None:
        self._rows, self._labels, self._ball = rows, labels, ball

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._rows, self._labels, self._ball)

    def label(self, rows: np.ndarray) -> np.ndarray:
        if not len(self._rows):
            return np.full(len(rows), NOISE, np.int32)
        cores = self if np.can_cast(rows.dtype, self._rows.dtype) else self._in_float64
        guide, tree = cores._searchable
        queries = guide.tree(rows.astype(tree.rows.dtype, copy=False))
        return _reached(queries, [queries.leaves], tree, self._labels, self._ball)

    @cached_property
    def _searchable(self) -> tuple[Guide, Tree]:
        guide = Guide.of(self._rows)
        return guide, guide.tree(self._rows)

    @cached_property
    def _in_float64(self) -> "Cores":
        return Cores(self._rows.astype(np.float64), self._labels, self._ball)


def cluster_rows(
    rows: np.ndarray, weights: np.ndarray | None, ball: Ball, min_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run DBSCAN on rows, and return their labels and the numbers of the core rows."""
    guide = Guide.of(rows)
    totals = _neighbourhoods(guide.tree(rows, threaded=True), weights, ball, min_samples)
    cores, labels = np.flatnonzero(totals >= min_samples), np.full(len(rows), NOISE, np.int32)
    if not len(cores):
        return labels, cores
    tree = guide.tree(rows.take(cores, axis=0), threaded=True)
    labels[cores] = core_labels = _components(tree, ball)
    borders = np.flatnonzero((totals < min_samples) & (totals > (1 if weights is None else weights)))
    if len(borders):
        queries = guide.tree(rows.take(borders, axis=0), threaded=True)
        labels[borders] = _reached(queries, _pieces(queries, tree), tree, core_labels, ball)
    return labels, cores


def cluster_matrix(distances: np.ndarray, eps: float, min_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Run DBSCAN on distances, with the result of `cluster_rows`. Row i says which rows i reaches."""
    within = distances <= eps
    np.fill_diagonal(within, True)
    is_core = np.count_nonzero(within, axis=1) >= min_samples
    labels, n_clusters = np.full(len(within), NOISE, np.int32), 0
    for start in np.flatnonzero(is_core):
        if labels[start] == NOISE:
            frontier = [start]
            while len(frontier):
                reached = np.flatnonzero(within[frontier].any(axis=0) & (labels == NOISE))
                labels[reached], frontier = n_clusters, reached[is_core[reached]]
            n_clusters += 1
    return labels, np.flatnonzero(is_core)


def _pieces(queries: Tree, tree: Tree) -> list[np.ndarray]:
    return [queries.leaves[cut] for cut in thread_cuts(len(queries.leaves), LEAF * tree.rows.size, each=8)]


def _unsorted(tree: Tree, values: np.ndarray) -> np.ndarray:
    unsorted = np.empty_like(values)
    unsorted[tree.order] = values
    return unsorted


def _neighbourhoods(tree: Tree, weights: np.ndarray | None, ball: Ball, enough: float) -> np.ndarray:
    """The weight within each row's ball, exact up to `enough`."""
    totals, weights = np.zeros(len(tree.rows)), np.empty(0) if weights is None else weights[tree.order]

    def weigh(leaves: np.ndarray) -> None:
        weigh_neighbourhoods(Probe.of(ball, tree.rows), tree, leaves, weights, float(enough), totals)

    on_threads(weigh, _pieces(tree, tree))
    return _unsorted(tree, totals)


def _components(tree: Tree, ball: Ball) -> np.ndarray:
    """Labels of the connected sets of rows, in the order of their first rows."""
    n_threads = min(local_threads(), MOST_CONNECTING_THREADS, len(_pieces(tree, tree)))
    parents, whole = np.arange(len(tree.rows)), np.zeros(len(tree.spans), bool)

    def connected(leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = parents.copy(), whole.copy()
        connect(Probe.of(ball, tree.rows), tree, leaves, *own)
        return own

    # Threads pool their sets after each turn, so that they can skip what the others have connected.
    for turn in np.array_split(tree.leaves, _CONNECTING_TURNS if n_threads > 1 else 1):
        (parents, whole), *others = on_threads(connected, np.array_split(turn, n_threads))
        for other_parents, other_whole in others:
            differing = np.flatnonzero(other_parents != parents)
            unite_pairs(parents, differing, other_parents[differing])
            whole |= other_whole
    unite_pairs(parents, tree.order[:0], tree.order[:0])
    first_rows = np.full(len(parents), len(parents))
    np.minimum.at(first_rows, parents, tree.order)
    return numbered(_unsorted(tree, first_rows[parents]))


def _reached(
    queries: Tree, pieces: list[np.ndarray], tree: Tree, labels: np.ndarray, ball: Ball
) -> np.ndarray:
    labels, found = labels[tree.order], np.full(len(queries.rows), UNREACHED, np.int32)
    lowest = lowest_in_nodes(tree, labels)
    on_threads(
        lambda leaves: reach(Probe.of(ball, tree.rows), queries, leaves, tree, labels, lowest, found), pieces
    )
    return _unsorted(queries, np.where(found == UNREACHED, NOISE, found))
