"""ISODATA's loop (after Ball and Hall, 1965): let the centres settle, then drop, merge or split clusters."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from dclust.algorithms.centres.assignment import Members, members_of
from dclust.algorithms.centres.lloyd import Stop, lloyd
from dclust.algorithms.neighbours import nearest_neighbours
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.engine.threads import strips
from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.kernels.centres.nearest import Centres

# The halves of a Gaussian have their means this many standard deviations from its own.
_HALF_MEAN = 0.8
# A cluster is one that was split before if its centre and size have changed by less than this share.
_SAME = 0.1
_STRIP_VALUES = 2**15


class Clusters(NamedTuple):
    centres: np.ndarray  # (clusters, features)
    sizes: np.ndarray
    deviations: np.ndarray  # (clusters, features): the standard deviation along each feature
    inertia: float


class Outcome(NamedTuple):
    clusters: Clusters
    n_rounds: int
    converged: bool


@dataclass
class Rules:
    min_size: float
    max_std: float
    min_distance: float
    max_clusters: int
    # A split that a drop or a merge has undone is not tried again, or the loop would never end.
    split_before: list[tuple[np.ndarray, float]] = field(default_factory=list)

    def revised(self, clusters: Clusters) -> np.ndarray | None:
        """The centres after the first rule that applies, or None if none does."""
        for rule in (self.dropped, self._merged, self._split):
            if len(centres := rule(clusters)) != len(clusters.centres):
                return centres
        return None

    def dropped(self, clusters: Clusters) -> np.ndarray:
        """Drop the smaller half of the clusters that are too small, whose rows may save the rest."""
        sizes = clusters.sizes
        n_small = np.count_nonzero((sizes < self.min_size) | (sizes == 0))
        n_dropped = min(len(sizes) - 1, (n_small + 1) // 2)
        return np.delete(clusters.centres, np.argsort(sizes, kind="stable")[:n_dropped], axis=0)

    def _merged(self, clusters: Clusters) -> np.ndarray:
        """Join the pairs that are too close and are each other's nearest."""
        centres, sizes = clusters.centres.copy(), clusters.sizes
        if len(centres) == 1:
            return centres
        nearest, distance = (column[:, 0] for column in nearest_neighbours(centres, 1))
        own = np.arange(len(centres))
        first = own[(distance < self.min_distance) & (nearest[nearest] == own) & (own < nearest)]
        second = nearest[first]
        shares = sizes[second] / (sizes[first] + sizes[second])
        centres[first] += shares[:, None] * (centres[second] - centres[first])
        return np.delete(centres, second, axis=0)

    def _split(self, clusters: Clusters) -> np.ndarray:
        """Halve the clusters that are too wide along their widest feature, the widest first."""
        centres, sizes, deviations, _ = clusters
        widths = deviations.max(axis=1)
        wide = [
            cluster
            for cluster in np.argsort(-widths, kind="stable")
            if widths[cluster] > self.max_std
            and sizes[cluster] >= 2 * self.min_size
            and not self._was_split(centres[cluster], sizes[cluster], widths[cluster])
        ][: max(0, self.max_clusters - len(centres))]
        self.split_before += [(centres[cluster], sizes[cluster]) for cluster in wide]
        steps = np.zeros_like(centres)
        steps[wide, deviations[wide].argmax(axis=1)] = _HALF_MEAN * widths[wide]
        return np.concatenate([centres - steps, (centres + steps)[wide]])

    def _was_split(self, centre: np.ndarray, size: float, width: float) -> bool:
        return any(
            abs(size - old_size) < _SAME * size and np.abs(centre - old_centre).max() < _SAME * width
            for old_centre, old_size in self.split_before
        )


def organise(blocks: Blocks, centres: np.ndarray, rules: Rules, stop: Stop, max_rounds: int) -> Fit[Outcome]:
    for n_rounds in range(1, max_rounds + 1):
        clusters = yield from settle(blocks, centres, stop)
        if (revised := rules.revised(clusters)) is None:
            return Outcome(clusters, n_rounds, True)
        centres = revised
    # Dropping a centre only adds to the other clusters, so the least size can be upheld regardless.
    while len(centres := rules.dropped(clusters)) < len(clusters.centres):
        clusters = yield from _measure(blocks, Centres(centres, blocks.dtype))
    return Outcome(clusters, max_rounds, False)


def settle(blocks: Blocks, centres: np.ndarray, stop: Stop) -> Fit[Clusters]:
    settled = (yield from lloyd(blocks, Centres(centres, blocks.dtype), stop, "euclidean")).centres
    # The rules judge the centres as they are stored, in the data's dtype.
    return (yield from _measure(blocks, settled.rounded(blocks.dtype)))


def _measure(blocks: Blocks, centres: Centres) -> Fit[Clusters]:
    members, squares = yield from reduce(blocks, partial(_members_and_squares, centres))
    weights = np.where(members.weights > 0, members.weights, 1)[:, None]
    variances = np.maximum(squares / weights - (members.offsets / weights) ** 2, 0)
    return Clusters(centres.points, members.weights, np.sqrt(variances), members.inertia)


def _members_and_squares(centres: Centres, block: Block) -> tuple[Members, np.ndarray]:
    """Return each centre's members, and their sums of (x - c)^2, feature by feature."""
    members, labels = members_of(centres, block), centres.labels(block.rows, block.cache)
    squares, origin = np.zeros((2, *centres.points.shape))
    for strip in strips(len(block), max(_STRIP_VALUES // block.rows.shape[1], 4 * len(centres))):
        offsets = centres.points.take(labels[strip], axis=0)
        offsets -= block.rows[strip]
        offsets *= offsets
        weights = None if block.weights is None else block.weights[strip]
        squares += Members(cluster_sums(offsets, weights, labels[strip], origin)).offsets
    return members, squares
