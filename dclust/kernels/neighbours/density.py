"""The three searches of DBSCAN, each a leaf against a tree. No list of neighbours is ever stored.

The tile works in a frame centred on the leaf, so float32 is enough however small the radius is beside
the extent of the data. Pairs that it cannot decide are settled by direct differences.
"""

from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.panels import Frame, new_panels, pack_rows
from dclust.kernels.distance.tile import Points, fill_points, pack_points, tile
from dclust.kernels.neighbours.boxes import LEAF, Tree, after, squared_gap
from dclust.kernels.neighbours.forest import find, unite
from dclust.kernels.simd.operations import bits, count_bits, lowest_bit
from dclust.kernels.simd.vectors import GROUP

UNREACHED = np.iinfo(np.int32).max


class Ball(NamedTuple):
    """A Minkowski ball, which holds a Euclidean ball of radius `inner` and lies in one of radius `outer`."""

    radius: float
    power: float
    inner: float
    outer: float

    @classmethod
    def of(cls, radius: float, power: float, n_features: int) -> "Ball":
        corner = radius * n_features ** (0.5 - 1 / power)
        return cls(radius, power, min(radius, corner) * (1 - 1e-9), max(radius, corner) * (1 + 1e-9))


class Probe(NamedTuple):
    """One thread's scratch space."""

    ball: Ball
    points: Points  # the leaf that is searching
    panels: np.ndarray  # the leaf that it has come to
    masks: np.ndarray  # for each searching row, a bit for each row there that is within the ball

    @classmethod
    def of(cls, ball: Ball, rows: np.ndarray) -> "Probe":
        frame = Frame(rows[0].copy(), 2.0 ** -int(np.clip(np.frexp(ball.outer)[1], -120, 120)))
        points = pack_points(np.zeros((LEAF, rows.shape[1]), rows.dtype), frame, np.float32)
        return cls(ball, points, new_panels(1, rows.shape[1], np.float32), np.empty(LEAF, np.int64))


@inlined
def _is_within(rows: np.ndarray, row: int, others: np.ndarray, other: int, ball: Ball) -> bool:
    # Summed in order, so that a pair at the very radius falls as it does in scikit-learn's trees.
    total = 0.0
    for feature in range(rows.shape[1]):
        gap = abs(np.float64(rows[row, feature]) - others[other, feature])
        if ball.power == 2:
            total += gap * gap
        elif ball.power == np.inf:
            total = max(total, gap)
        else:
            total += gap if ball.power == 1 else gap**ball.power
    return total <= (ball.radius if ball.power == np.inf else ball.radius**ball.power)


@kernel
def _aim(probe: Probe, rows: np.ndarray, start: int, stop: int) -> None:
    for feature in range(rows.shape[1]):
        probe.points.frame.origin[feature] = rows[start, feature]
    fill_points(rows[start:stop], probe.points.frame, probe.points.packed)


@kernel(allocates=False)
def _meet(probe: Probe, queries: Tree, leaf: int, tree: Tree, node: int) -> bool:
    """Fill the probe's masks for a leaf of `tree`, and say whether any bit is set."""
    points, ball = probe.points, probe.ball
    start, n_queries = queries.spans[leaf, 0], queries.spans[leaf, 1] - queries.spans[leaf, 0]
    first, count = tree.spans[node, 0], tree.spans[node, 1] - tree.spans[node, 0]
    norms = pack_rows(tree.rows, None, first, count, points.frame, probe.panels, 0)
    inner, outer = (ball.inner * points.frame.scale) ** 2, (ball.outer * points.frame.scale) ** 2
    error = (norms * 5 + 2 * outer) * points.tolerance + 1e-30
    inside_below, outside_above = inner - norms - error, outer - norms + error
    present, found = (1 << count) - 1, 0
    for group in range((n_queries + GROUP - 1) // GROUP):
        partials = tile(probe.panels, 0, points, group)
        for member in range(GROUP):
            probe.masks[group * GROUP + member] = ~bits(partials[member] > outside_above) & present
            found |= probe.masks[group * GROUP + member]
            # The upper half of the word holds the rows that are certainly inside.
            probe.masks[group * GROUP + member] |= bits(partials[member] < inside_below) << 32
    for query in range(n_queries if found else 0):
        mask = probe.masks[query] & present
        doubtful = mask & ~(probe.masks[query] >> 32)
        while doubtful:
            lane = lowest_bit(doubtful)
            doubtful &= doubtful - 1
            if not _is_within(queries.rows, start + query, tree.rows, first + lane, ball):
                mask ^= 1 << lane
        probe.masks[query] = mask
    return found != 0


@kernel
def weigh_neighbourhoods(
    probe: Probe, tree: Tree, leaves: np.ndarray, weights: np.ndarray, enough: float, totals: np.ndarray
) -> None:
    """Add up the rows within the ball of each row, or their `weights` if there are any, until `enough`."""
    for leaf in leaves:
        start, stop = tree.spans[leaf, 0], tree.spans[leaf, 1]
        _aim(probe, tree.rows, start, stop)
        # From the leaf itself onward and round again: in a dense place the first visit is the last.
        node = leaf
        while True:
            if squared_gap(tree, leaf, tree, node) > probe.ball.outer**2:
                following = after(tree, node)
            else:
                following = node + 1
                if after(tree, node) == following and _meet(probe, tree, leaf, tree, node):
                    least = np.inf
                    for row in range(start, stop):
                        mask = probe.masks[row - start]
                        if not len(weights):
                            totals[row] += count_bits(mask)
                        while mask and len(weights):
                            totals[row] += weights[tree.spans[node, 0] + lowest_bit(mask)]
                            mask &= mask - 1
                        least = min(least, totals[row])
                    if least >= enough:
                        break
            node = following if following < len(tree.spans) else 0
            if node == leaf:
                break


@inlined
def _is_whole(tree: Tree, node: int, parents: np.ndarray, whole: np.ndarray) -> bool:
    """Return whether a node's rows are known to be in one set. An inner node learns it from its children."""
    start, stop = tree.spans[node, 0], tree.spans[node, 1]
    if not whole[node] and stop - start > LEAF and whole[node + 1] and whole[after(tree, node + 1)]:
        whole[node] = find(parents, start) == find(parents, stop - 1)
    return whole[node]


@inlined
def _join_leaves(
    probe: Probe, tree: Tree, leaf: int, node: int, parents: np.ndarray, whole: np.ndarray
) -> None:
    start, stop = tree.spans[leaf, 0], tree.spans[leaf, 1]
    for row in range(start, stop):
        mask = probe.masks[row - start] & ((1 << row - start) - 1 if node == leaf else -1)
        while mask:
            unite(parents, row, tree.spans[node, 0] + lowest_bit(mask))
            mask = 0 if whole[node] else mask & (mask - 1)
    if not whole[leaf]:
        row, root = start + 1, find(parents, start)
        while row < stop and find(parents, row) == root:
            row += 1
        whole[leaf] = row == stop


@kernel
def connect(probe: Probe, tree: Tree, leaves: np.ndarray, parents: np.ndarray, whole: np.ndarray) -> None:
    """Unite the rows of some leaves with the earlier rows within their balls. `whole` starts false."""
    for leaf in leaves:
        start = tree.spans[leaf, 0]
        _aim(probe, tree.rows, start, tree.spans[leaf, 1])
        node = -1  # stands for the leaf itself, which comes first
        while node < leaf:
            if node >= 0 and (
                squared_gap(tree, leaf, tree, node) > probe.ball.outer**2
                or (
                    whole[leaf]
                    and _is_whole(tree, node, parents, whole)
                    and find(parents, start) == find(parents, tree.spans[node, 0])
                )
            ):
                node = after(tree, node)
                continue
            other = leaf if node < 0 else node
            if after(tree, other) == other + 1 and _meet(probe, tree, leaf, tree, other):
                _join_leaves(probe, tree, leaf, other, parents, whole)
            node += 1


@kernel
def lowest_in_nodes(tree: Tree, labels: np.ndarray) -> np.ndarray:
    lowest = np.empty(len(tree.spans), np.int32)
    for node in range(len(lowest) - 1, -1, -1):
        lowest[node] = UNREACHED
        if after(tree, node) > node + 1:
            lowest[node] = min(lowest[node + 1], lowest[after(tree, node + 1)])
        else:
            for row in range(tree.spans[node, 0], tree.spans[node, 1]):
                lowest[node] = min(lowest[node], labels[row])
    return lowest


@kernel
def reach(
    probe: Probe,
    queries: Tree,
    leaves: np.ndarray,
    tree: Tree,
    labels: np.ndarray,
    lowest: np.ndarray,
    found: np.ndarray,
) -> None:
    """Lower `found`, which starts at `UNREACHED`, to the lowest label within the ball of each query."""
    for leaf in leaves:
        start, stop = queries.spans[leaf, 0], queries.spans[leaf, 1]
        _aim(probe, queries.rows, start, stop)
        node, highest = 0, UNREACHED
        while node < len(tree.spans):
            if lowest[node] >= highest or squared_gap(queries, leaf, tree, node) > probe.ball.outer**2:
                node = after(tree, node)
                continue
            if after(tree, node) == node + 1 and _meet(probe, queries, leaf, tree, node):
                highest = 0
                for row in range(start, stop):
                    mask = probe.masks[row - start]
                    while mask and found[row] > lowest[node]:
                        found[row] = min(found[row], labels[tree.spans[node, 0] + lowest_bit(mask)])
                        mask &= mask - 1
                    highest = max(highest, found[row])
            node += 1
