"""Lloyd's iteration (1982): assign rows to centres, move centres to means. One pass each time."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dclust.algorithms.centres.assignment import Members, Metric, assign
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.kernels.centres.cluster_sums import move_to_means
from dclust.kernels.centres.nearest import Centres, repays_ledger
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.rows.norms import unit_rows

Reason = Literal["gain", "tol", "max_iter"]

# A ledger of sums costs about one more pass to open, and pays once few rows change cluster.
_LONG_RUN = 16
_UNSETTLED_ITERATIONS = 2
# Sums about an anchor that is farther from its cluster would lose digits.
_ANCHOR_RADII = 4
_MOST_MOMENTUM = 0.9
_ROUNDING = 1e-12


class Stop(NamedTuple):
    max_iter: int
    tol: float = 0.0  # on the centres' squared movement, as a share of the mean variance
    gain: float = 0.0  # on what moving the centres gains, as a share of the inertia
    slack: float = 0.0  # a centre stays unless moving gains this share of its own cluster's inertia


class Solution(NamedTuple):
    centres: Centres
    members: Members  # about the centres before their last move
    inertia: float  # after that move, before rows are assigned again: an upper bound
    n_iter: int
    reason: Reason
    inertias: list[float]  # before each move


class _Step(NamedTuple):
    means: np.ndarray
    members: Members
    inertia: float


def lloyd(blocks: Blocks, centres: Centres, stop: Stop, metric: Metric, n_fits: int = 1) -> Fit[Solution]:
    """Iterate from these centres until `stop` says so. `n_fits` fits share these blocks, this one included.

    A fit that stops by `gain` has momentum: where clusters have no clear borders, plain steps creep
    the same way for hundreds of passes. Any other fit takes exactly scikit-learn's steps.
    """
    least_movement, inertias = 0.0, []
    reason: Reason = "max_iter"
    best: Any = None
    n_in_a_row = 0
    is_long = stop.max_iter >= _LONG_RUN and repays_ledger(
        blocks.layout.block_rows, n_fits, *centres.points.shape
    )
    for n_iter in range(1, stop.max_iter + 1):
        members = yield from assign(blocks, centres)
        if n_iter == 1 and stop.tol:
            least_movement = stop.tol * members.mean_variance(centres.points)
        inertias.append(inertia := members.inertia)
        means, gain, movement, n_empty = move_to_means(centres.points, members.sums)
        n_relocated = 0
        if n_empty and inertia > 0:
            farthest = yield from reduce(blocks, partial(_farthest, centres, n_empty))
            means, n_relocated = _relocate(centres.points, members, farthest)
        if metric == "cosine":
            means, gain, movement = _onto_sphere(centres.points, means, members)
        if stop.slack and not n_relocated:
            means, gain, movement = _beyond_slack(centres.points, means, members, stop.slack)
        if n_in_a_row > 1 and inertia - gain > best.inertia:  # momentum went too far
            centres, n_in_a_row = centres.moved_to(best.means), 0
            continue
        earlier, best = best, _Step(means, members, inertia - gain)
        is_settled = not n_relocated and (movement <= least_movement or gain < stop.gain * inertia)
        n_in_a_row = n_in_a_row + 1 if stop.gain and not n_relocated else 0
        if n_in_a_row > 1 and not is_settled and n_iter < stop.max_iter:
            means = _carried_on(earlier.means, means, n_in_a_row, metric)
        centres = centres.moved_to(means)
        if is_long and n_iter >= _UNSETTLED_ITERATIONS:
            centres.anchor(_ANCHOR_RADII * members.radii())
        if is_settled:
            reason = "gain" if stop.gain else "tol"
            break
    return Solution(centres, best.members, best.inertia, n_iter, reason, inertias)


def _beyond_slack(
    points: np.ndarray, means: np.ndarray, members: Members, slack: float
) -> tuple[np.ndarray, float, float]:
    """Move only the centres that are far from their means. Return them, the least gain and the movement."""
    squared = ((means - points) ** 2).sum(axis=1)
    moves = members.weights * squared > slack * members.scatter + _ROUNDING * members.inertia
    return np.where(moves[:, None], means, points), 0.0, float(squared[moves].sum())


def _carried_on(earlier: np.ndarray, means: np.ndarray, n_in_a_row: int, metric: Metric) -> np.ndarray:
    """Return points beyond the means, by a growing share of their last move (Nesterov, 1983)."""
    ahead = means + min(_MOST_MOMENTUM, (n_in_a_row - 1) / (n_in_a_row + 0.5)) * (means - earlier)
    return unit_rows(ahead) if metric == "cosine" else ahead


@dataclass(frozen=True)
class Farthest:
    """The rows farthest from their centres, farthest first, and earliest first among equals."""

    limit: int
    squared: np.ndarray
    positions: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    rows: np.ndarray

    def merge(self, other: Self) -> Self:
        names = ("squared", "positions", "labels", "weights", "rows")
        both = [np.concatenate([getattr(self, name), getattr(other, name)]) for name in names]
        order = np.lexsort((both[1], -both[0]))[: self.limit]
        return type(self)(self.limit, *(array[order] for array in both))


def _farthest(centres: Centres, limit: int, block: Block) -> Farthest:
    labels = centres.labels(block.rows, block.cache)
    weights = block.weights_or_ones()
    squared = distances_to(block.rows, centres.points, labels) * (weights > 0)
    cut = max(0, len(block) - limit)
    far = np.flatnonzero((squared > 0) & (squared >= np.partition(squared, cut)[cut]))
    far = far[np.argsort(-squared[far], kind="stable")[:limit]]
    return Farthest(limit, squared[far], block.positions()[far], labels[far], weights[far], block.rows[far])


def _relocate(points: np.ndarray, members: Members, farthest: Farthest) -> tuple[np.ndarray, int]:
    """The means once each empty cluster has taken one of the farthest rows."""
    sums = members.sums.copy()
    empty = np.flatnonzero(members.weights <= 0)[: len(farthest.rows)]
    # Like one of repeated rows, a heavy row gives up only one unit of its weight.
    for row, label, weight in zip(
        farthest.rows, farthest.labels, np.minimum(farthest.weights, 1), strict=True
    ):
        if sums[label, -1] > weight * (1 + 1e-9):
            sums[label, :-2] -= weight * (row - points[label])
            sums[label, -1] -= weight
    means = move_to_means(points, sums)[0]
    means[empty] = farthest.rows
    return means, len(empty)


def _onto_sphere(points: np.ndarray, means: np.ndarray, members: Members) -> tuple[np.ndarray, float, float]:
    """The means' directions, with the gain and the squared movement of going there."""
    lengths = np.linalg.norm(means, axis=1)
    directions = np.where(lengths[:, None] > 0, unit_rows(means), points)
    squared = ((directions - points) ** 2).sum(axis=1)
    # Offsets from a point on the sphere all lean one way, so their rounding adds up with the rows.
    squared[squared < 1e-28 + 1e-20 * members.radii() ** 2] = 0
    return directions, float(members.weights * lengths @ squared), float(squared.sum())
