"""Builds the trees of `dclust.kernels.neighbours.boxes`, on threads."""

from typing import NamedTuple, Self

import numpy as np

from dclust.engine.threads import on_threads, strips
from dclust.kernels.neighbours.boxes import LEAF, Tree, bounding_boxes, divide, node_spans

_MOST_PLAIN_FEATURES = 5
_N_AXES = 8
_SAMPLE_ROWS = 1000
_PIECE_VALUES = 2**18
_ROWS_PER_THREAD = 2**16


class Guide(NamedTuple):
    """The axes of a tree's boxes. Boxes along the leading principal axes rule out the most."""

    origin: np.ndarray | None = None
    axes: np.ndarray | None = None  # (features, guides), orthonormal; None keeps the features

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        if rows.shape[1] <= _MOST_PLAIN_FEATURES:
            return cls()
        sample = rows[:: -(-len(rows) // _SAMPLE_ROWS)].astype(np.float64)
        origin = sample.mean(axis=0)
        sample = (sample - origin) / (np.abs(sample - origin).max() or 1)
        # Any orthonormal axes are right, so a few steps of subspace iteration are enough.
        axes = np.random.default_rng(0).standard_normal((rows.shape[1], min(_N_AXES, rows.shape[1])))
        for _ in range(4):
            axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
        return cls(origin, axes)

    def coordinates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' places along the axes, and how far rounding may have moved each row."""
        if self.axes is None:
            return rows.astype(np.float64, copy=False), np.empty(0)
        guides, margins = np.empty((len(rows), self.axes.shape[1])), np.empty(len(rows))
        for strip in strips(len(rows), max(1, _PIECE_VALUES // rows.shape[1])):
            centred = rows[strip] - self.origin
            guides[strip] = centred @ self.axes
            margins[strip] = np.abs(centred, out=centred).sum(axis=1)
        return guides, margins * (rows.shape[1] * 2.0**-50)

    def tree(self, rows: np.ndarray, threaded: bool = False) -> Tree:
        guides, margins = self.coordinates(rows)
        spans, order, keys = node_spans(len(rows)), np.arange(len(rows)), np.empty(len(rows))
        sizes = spans[:, 1] - spans[:, 0]
        if threaded and len(rows) > 2 * _ROWS_PER_THREAD:
            # Nodes of one depth, and then whole subtrees, hold separate rows.
            nodes = np.zeros(1, np.int64)
            while sizes[nodes].min() > 2 * _ROWS_PER_THREAD:
                on_threads(lambda node: divide(guides, spans[node : node + 1], order, keys), nodes.tolist())
                nodes = np.concatenate([nodes + 1, nodes + sizes[nodes + 1] // LEAF * 2])
            subtrees = [spans[node : node + -(-sizes[node] // LEAF) * 2 - 1] for node in nodes]
            on_threads(lambda subtree: divide(guides, subtree, order, keys), subtrees)
        else:
            divide(guides, spans, order, keys)
        boxes = bounding_boxes(guides, order, spans, margins)
        return Tree(rows.take(order, axis=0), order, spans, boxes, np.flatnonzero(sizes <= LEAF))
