"""The sparse table of true classes by clusters, and every score that follows from it.

Adjusted mutual information is that of Vinh, Epps and Bailey (2010). Counts of pairs are Python integers,
because they pass 2**63 from three billion rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from dclust.engine.block import Block
from dclust.errors import InputError
from dclust.kernels.single_use.labels import add_cells, count_cells, expected_information
from dclust.metrics.labels import encode, integer_range, is_dense, is_labelled, native_dtype, unite

AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: sqrt(a * b),
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Contingency:
    classes: np.ndarray  # the distinct true labels, in order
    clusters: np.ndarray
    class_codes: np.ndarray  # of the cells that are not empty, row by row
    cluster_codes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, labels: np.ndarray) -> Self | None:
        """Count the rows by class and cluster, or return None when no row has both."""
        truth, labels, counts = _distinct_pairs(truth, labels)
        both = is_labelled(truth) & is_labelled(labels)
        if not both.any():
            return None
        (classes, class_codes), (clusters, cluster_codes) = encode(truth[both]), encode(labels[both])
        return cls(classes, clusters, class_codes, cluster_codes, counts[both])

    def merge(self, other: Self) -> Self:
        classes, *class_places = unite(self.classes, other.classes)
        clusters, *cluster_places = unite(self.clusters, other.clusters)
        sides = zip((self, other), class_places, cluster_places, strict=True)
        left, right = ((i << 32)[t.class_codes] | j[t.cluster_codes] for t, i, j in sides)
        both = np.empty((2, len(left) + len(right)), np.int64)
        cells, counts = both[:, : add_cells(left, self.counts, right, other.counts, both)]
        class_codes, cluster_codes = (cells >> 32).astype(np.int32), cells.astype(np.int32)
        return type(self)(classes, clusters, class_codes, cluster_codes, counts.copy())

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.class_codes, self.counts)

    @property
    def cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.cluster_codes, self.counts)

    @property
    def is_match(self) -> bool:
        """Whether the two labelings differ only in their names."""
        return len(self.counts) == len(self.classes) == len(self.clusters)

    def pair_counts(self) -> tuple[int, int, int, int]:
        """Ordered pairs of rows that are together in neither, only the clusters, only the classes, both."""
        both, by_class, by_cluster = map(_pairs_within, (self.counts, self.class_sizes, self.cluster_sizes))
        neither = self.n_rows * (self.n_rows - 1) - by_class - by_cluster + both
        return neither, by_cluster - both, by_class - both, both

    def rand(self) -> float:
        neither, joined, split, both = self.pair_counts()
        return 1.0 if self.is_match else (neither + both) / (neither + joined + split + both)

    def adjusted_rand(self) -> float:
        if self.is_match:
            return 1.0
        neither, joined, split, both = self.pair_counts()
        spread = (both + split) * (split + neither) + (both + joined) * (joined + neither)
        return 2 * (both * neither - split * joined) / spread

    def fowlkes_mallows(self) -> float:
        _, joined, split, both = self.pair_counts()
        return sqrt(both**2 / ((both + joined) * (both + split))) if both else 0.0

    def mutual_info(self) -> float:
        expected = self.class_sizes[self.class_codes] / self.n_rows * self.cluster_sizes[self.cluster_codes]
        information = float((self.counts / self.n_rows * np.log(self.counts / expected)).sum())
        return max(0.0, min(information, *self._entropies()))

    def normalized_mutual_info(self, average_method: str = "arithmetic") -> float:
        most = self._average_entropy(average_method)
        return 1.0 if self.is_match else self.mutual_info() / most if most else 0.0

    def adjusted_mutual_info(self, average_method: str = "arithmetic") -> float:
        most = self._average_entropy(average_method)
        if self.is_match:
            return 1.0
        # Against one class, or a class for each row, every labeling of these sizes scores alike.
        if {len(self.classes), len(self.clusters)} & {1, self.n_rows}:
            return 0.0
        chance = self._expected_mutual_info()
        return (self.mutual_info() - chance) / (most - chance)

    def homogeneity(self) -> float:
        is_pure = len(self.counts) == len(self.clusters)
        return 1.0 if is_pure else self.mutual_info() / self._entropies()[0]

    def completeness(self) -> float:
        is_whole = len(self.counts) == len(self.classes)
        return 1.0 if is_whole else self.mutual_info() / self._entropies()[1]

    def v_measure(self, beta: float = 1.0) -> float:
        if not 0 <= beta < np.inf:
            raise InputError(f"beta must be a finite number, at least 0; got {beta!r}.")
        homogeneity, completeness = self.homogeneity(), self.completeness()
        weighted = beta * homogeneity + completeness
        return (1 + beta) * homogeneity * completeness / weighted if weighted else 0.0

    def _entropies(self) -> list[float]:
        shares = self.class_sizes / self.n_rows, self.cluster_sizes / self.n_rows
        return [float(-(share * np.log(share)).sum()) for share in shares]

    def _average_entropy(self, method: str) -> float:
        if method not in AVERAGES:
            raise InputError(f"average_method must be one of {', '.join(AVERAGES)}; got {method!r}.")
        return AVERAGES[method](*self._entropies())

    def _expected_mutual_info(self) -> float:
        """Return the mutual information that chance would give to classes and clusters of these sizes.

        Classes of equal size are taken together, which leaves at most 2 * n_rows pairs of sizes.
        """
        n_rows = float(self.n_rows)
        others, other_repeats = np.unique(self.cluster_sizes, return_counts=True)
        sizes, repeats = np.unique(self.class_sizes, return_counts=True)
        sums = [expected_information(size, others, n_rows) @ other_repeats for size in sizes]
        return float(repeats @ sums) / n_rows


def contingency_of(truth: str, labels: str, block: Block) -> Contingency | None:
    return Contingency.of(block.columns[truth], block.columns[labels])


def _distinct_pairs(truth: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs that occur, in order, and how often. Integers in a small range need no encoding."""
    down, across = integer_range(truth), integer_range(labels)
    if down and across and is_dense((down.stop - down.start) * (across.stop - across.start), len(truth)):
        table = np.zeros((len(down), len(across)), np.int64)
        truth, labels = (np.ascontiguousarray(each, native_dtype(each)) for each in (truth, labels))
        count_cells(truth, down.start, labels, across.start, table)
        i, j = np.nonzero(table)
        return i + down.start, j + across.start, table[i, j]
    both = is_labelled(truth) & is_labelled(labels)
    (classes, i), (clusters, j) = encode(truth[both]), encode(labels[both])
    cells, counts = np.unique(i.astype(np.int64) * len(clusters) + j, return_counts=True)
    return classes[cells // len(clusters)], clusters[cells % len(clusters)], counts


def _pairs_within(sizes: np.ndarray) -> int:
    distinct, repeats = np.unique(sizes.astype(np.int64), return_counts=True)
    return sum(n * size * (size - 1) for size, n in zip(distinct.tolist(), repeats.tolist(), strict=True))
