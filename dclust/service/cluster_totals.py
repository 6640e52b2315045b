"""What the members of each cluster add up to: summaries of blocks with `labels` and `distance` columns."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dclust.data.output.result_writer import NO_EXEMPLAR
from dclust.engine.block import Block
from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.service.store.model import Profile

INPUT = "input"  # the column that carries the input's own rows past the transforms
TYPICAL_SHARE = 0.99

# This many bits of the mantissa make bins 0.02% wide.
_KEPT_BITS = 12


class Means(NamedTuple):
    """The sums that give each cluster's mean."""

    sums: np.ndarray  # as `cluster_sums` gives them about zero; the first row is the noise's

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, n_clusters: int) -> Self:
        return cls(cluster_sums(rows, weights, labels + 1, np.zeros((n_clusters + 1, rows.shape[1]))))

    @property
    def values(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.sums[1:, :-2] / self.sums[1:, -1:]


@dataclass(frozen=True)
class Histogram:
    """Counts of numbers that are not negative, in bins of equal relative width."""

    bins: np.ndarray
    counts: np.ndarray
    size: int  # of a number, in bytes

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(*np.unique(_leading_bits(values, _KEPT_BITS), return_counts=True), values.itemsize)

    def merge(self, other: Self) -> Self:
        bins, places = np.unique(np.concatenate([self.bins, other.bins]), return_inverse=True)
        return type(self)(bins, np.bincount(places, np.concatenate([self.counts, other.counts])), self.size)

    def upper_quantile(self, share: float) -> float:
        if not len(self.bins):
            return 0.0
        found = self.bins[np.searchsorted(self.counts.cumsum(), share * self.counts.sum())]
        n_dropped = np.finfo(f"f{self.size}").nmant - _KEPT_BITS
        return float(np.array((int(found) + 1) << n_dropped, f"i{self.size}").view(f"f{self.size}"))


def _leading_bits(values: np.ndarray, n_of_mantissa: int) -> np.ndarray:
    """Return integers that sort as the values do, at any scale. Narrow ones sort faster."""
    bits = np.abs(values).view(f"i{values.itemsize}")
    bits >>= np.finfo(values.dtype).nmant - n_of_mantissa
    return bits.astype(np.int32, copy=False)


class Totals(NamedTuple):
    inputs: Means
    distances: Means  # unweighted, so they hold the sizes too
    histogram: Histogram

    @property
    def sizes(self) -> np.ndarray:
        return self.distances.sums[1:, -1].astype(np.int64)

    @property
    def n_noise(self) -> int:
        return int(self.distances.sums[0, -1])

    def profile(self) -> Profile:
        sizes = self.sizes
        first, second = (self.distances.sums[1:, :2] / np.maximum(sizes, 1)[:, None]).T
        return Profile(
            sizes,
            self.inputs.values,
            first,
            np.sqrt(np.maximum(second - first**2, 0)),
            self.histogram.upper_quantile(TYPICAL_SHARE),
            self.n_noise / (self.n_noise + int(sizes.sum())),
        )


def means_of(n_clusters: int, block: Block) -> Means:
    return Means.of(block.rows, block.weights, block.columns["labels"], n_clusters)


def input_means_of(n_clusters: int, block: Block) -> Means:
    return Means.of(block.columns.get(INPUT, block.rows), block.weights, block.columns["labels"], n_clusters)


def totals_of(n_clusters: int, block: Block) -> Totals:
    labels, distance = block.columns["labels"], block.columns["distance"]
    return Totals(
        input_means_of(n_clusters, block),
        Means.of(distance.reshape(-1, 1), None, labels, n_clusters),
        Histogram.of(distance if labels.min() >= 0 else distance[labels >= 0]),
    )


def count_outliers(limit: float, block: Block) -> int:
    return int(np.count_nonzero((block.columns["distance"] > limit) | (block.columns["labels"] < 0)))


@dataclass(frozen=True)
class Exemplars:
    """The rows nearest each centre: nearest first, and earliest first among equals."""

    distances: np.ndarray  # (clusters, rank), padded with infinity
    positions: np.ndarray

    def merge(self, other: Self) -> Self:
        distances, positions = (
            np.hstack([self.distances, other.distances]),
            np.hstack([self.positions, other.positions]),
        )
        order = np.lexsort((positions, distances))[:, : self.distances.shape[1]]
        return type(self)(np.take_along_axis(distances, order, 1), np.take_along_axis(positions, order, 1))


def exemplars_of(n_clusters: int, count: int, block: Block) -> Exemplars:
    found = Exemplars(np.full((n_clusters, count), np.inf), np.full((n_clusters, count), NO_EXEMPLAR))
    labels, distance = block.columns["labels"], block.columns["distance"]
    # A plain sort of packed keys is far quicker than sorting the rows, and leaves few of them.
    keys = labels.astype(np.int64) << 32 | _leading_bits(distance, 20)
    ordered = np.sort(keys)
    last = np.minimum(np.searchsorted(ordered, np.arange(-1, n_clusters) << 32) + count, len(keys)) - 1
    near = np.flatnonzero((labels >= 0) & (keys <= ordered[last][labels + 1]))
    positions = block.positions()[near]
    order = np.lexsort((positions, distance[near], labels[near]))
    near, positions = near[order], positions[order]
    ranks = np.arange(len(near)) - np.searchsorted(labels[near], labels[near])
    wanted = ranks < count
    cells = labels[near][wanted], ranks[wanted]
    found.distances[cells], found.positions[cells] = distance[near][wanted], positions[wanted]
    return found
