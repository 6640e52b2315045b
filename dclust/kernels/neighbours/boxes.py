"""A k-d tree whose leaves are panels of the tile, with a bounding box for each node.

Boxes are drawn in a few *guide* coordinates, in which no distance is longer than it really is. Nodes are
stored in pre-order, so a search needs no stack: it goes to the next node, or to `after` a subtree.
"""

from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.vectors import n_lanes

LEAF = n_lanes(np.float32)
_SAMPLED_FOR_AXIS = 32


class Tree(NamedTuple):
    rows: np.ndarray  # sorted so that each node holds a range of them
    order: np.ndarray  # the number that each of these rows had
    spans: np.ndarray  # (nodes, 2): start and stop
    boxes: np.ndarray  # (nodes, 2, guides): lowest and highest
    leaves: np.ndarray  # the nodes that are leaves, in order


@inlined
def middle(start: int, stop: int) -> int:
    """Return the place at which a node's rows are divided. Only the very last leaf is not full."""
    return start + (stop - start + LEAF - 1) // LEAF // 2 * LEAF


@inlined
def after(tree: Tree, node: int) -> int:
    return node + (tree.spans[node, 1] - tree.spans[node, 0] + LEAF - 1) // LEAF * 2 - 1


@inlined
def squared_gap(first: Tree, first_node: int, second: Tree, second_node: int) -> float:
    total = 0.0
    for axis in range(first.boxes.shape[2]):
        above = first.boxes[first_node, 0, axis] - second.boxes[second_node, 1, axis]
        below = second.boxes[second_node, 0, axis] - first.boxes[first_node, 1, axis]
        total += max(above, below, 0.0) ** 2
    return total


@kernel
def node_spans(n_rows: int) -> np.ndarray:
    spans = np.empty(((n_rows + LEAF - 1) // LEAF * 2 - 1, 2), np.int64)
    spans[0, 0], spans[0, 1] = 0, n_rows
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        if stop - start > LEAF:
            cut = middle(start, stop)
            right = node + (cut - start) // LEAF * 2
            spans[node + 1, 0], spans[node + 1, 1], spans[right, 0], spans[right, 1] = start, cut, cut, stop
    return spans


@inlined
def _widest_axis(guides: np.ndarray, order: np.ndarray, start: int, stop: int) -> int:
    widest, largest, step = 0, -1.0, max(1, (stop - start) // _SAMPLED_FOR_AXIS)
    for axis in range(guides.shape[1]):
        total, squares, count = 0.0, 0.0, 0
        for place in range(start, stop, step):
            offset = guides[order[place], axis] - guides[order[start], axis]
            total, squares, count = total + offset, squares + offset * offset, count + 1
        if squares - total * total / count > largest:
            widest, largest = axis, squares - total * total / count
    return widest


@inlined
def _partition(keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float) -> int:
    """Move the keys below the pivot to the front, without a branch to mispredict."""
    front = np.uint64(start)
    for place in range(np.uint64(start), np.uint64(stop)):
        key, number = keys[place], order[place]
        keys[place], order[place] = keys[front], order[front]
        keys[front], order[front] = key, number
        front += np.uint64(key < pivot)
    return int(np.int64(front))


@kernel
def divide(guides: np.ndarray, spans: np.ndarray, order: np.ndarray, keys: np.ndarray) -> None:
    """Rearrange `order` for each of some nodes in turn. `keys` is scratch space of the same length."""
    state = 1
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        if stop - start <= LEAF:
            continue
        axis, cut = _widest_axis(guides, order, start, stop), middle(start, stop)
        for place in range(start, stop):
            keys[place] = guides[order[place], axis]
        while start < cut < stop:
            state = state * 48271 % 2147483647
            first, second = keys[start + state % (stop - start)], keys[(start + stop) // 2]
            pivot = max(min(first, second), min(max(first, second), keys[stop - 1]))
            front = _partition(keys, order, start, stop, pivot)
            if front == start:  # the pivot is the least key: set all its copies aside
                start = _partition(keys, order, start, stop, np.nextafter(pivot, np.inf))
            elif front <= cut:
                start = front
            else:
                stop = front


@kernel
def bounding_boxes(
    guides: np.ndarray, order: np.ndarray, spans: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return each node's box, widened by the `margins` of error of its rows' guides, if there are any."""
    boxes = np.empty((len(spans), 2, guides.shape[1]))
    for node in range(len(spans) - 1, -1, -1):
        start, stop = spans[node, 0], spans[node, 1]
        right = node + (middle(start, stop) - start) // LEAF * 2
        for axis in range(guides.shape[1]):
            low, high = np.inf, -np.inf
            if stop - start > LEAF:
                low = min(boxes[node + 1, 0, axis], boxes[right, 0, axis])
                high = max(boxes[node + 1, 1, axis], boxes[right, 1, axis])
            else:
                for place in range(start, stop):
                    value, margin = guides[order[place], axis], margins[order[place]] if len(margins) else 0.0
                    low, high = min(low, value - margin), max(high, value + margin)
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
    return boxes
