"""The size, mean and scatter of each cluster, and the scores that rest on them."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.engine.threads import strips
from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.rows.norms import unit_rows
from dclust.kernels.single_use.labels import last_rows
from dclust.metrics.labels import UndefinedScore, codes_among, encode, labelled_rows, unite

# Of a table of rows by clusters or by features that is held at once.
_MAX_CELLS = 2**20


@dataclass(frozen=True)
class Dispersion:
    labels: np.ndarray  # distinct, in order
    sizes: np.ndarray  # counts of rows, or sums of weights
    means: np.ndarray  # (clusters, features) float64
    scatters: np.ndarray  # sums of squared distances to the mean

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Self:
        distinct, codes = encode(labels)
        # Sums are taken about a row of each cluster, so that a distant cluster keeps its precision.
        origins = rows[last_rows(codes, len(distinct))].astype(np.float64)
        sums = cluster_sums(rows, weights, codes, origins)
        sizes = sums[:, -1].astype(np.int64 if weights is None else np.float64)
        shifts = sums[:, :-2] / sizes[:, None]
        scatters = sums[:, -2] - sizes * np.einsum("ij,ij->i", shifts, shifts)
        return cls(distinct, sizes, origins + shifts, np.maximum(scatters, 0))

    def merge(self, other: Self) -> Self:
        labels, mine, theirs = unite(self.labels, other.labels)
        sizes, scatters = np.zeros(len(labels), self.sizes.dtype), np.zeros(len(labels))
        means = np.zeros((len(labels), self.means.shape[1]))
        sizes[mine], means[mine], scatters[mine] = self.sizes, self.means, self.scatters
        gaps = other.means - means[theirs]
        shares = other.sizes / (sizes[theirs] + other.sizes)
        scatters[theirs] += other.scatters + sizes[theirs] * shares * np.einsum("ij,ij->i", gaps, gaps)
        means[theirs] += gaps * shares[:, None]
        sizes[theirs] += other.sizes
        return type(self)(labels, sizes, means, scatters)

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def variances(self) -> np.ndarray:
        """The mean squared distance of a cluster's rows from its mean."""
        return self.scatters / self.sizes

    def inertia(self) -> float:
        return float(self.scatters.sum())

    def between(self) -> float:
        """What the inertia of a single cluster would add."""
        offsets = self.means - self.means[0]
        offsets -= self.sizes @ offsets / self.sizes.sum()
        return float(self.sizes @ np.einsum("ij,ij->i", offsets, offsets))

    def calinski_harabasz(self) -> float:
        self.require_clusters("Calinski-Harabasz score")
        within, n_clusters = self.inertia(), len(self.labels)
        return self.between() / within * (self.n_rows - n_clusters) / (n_clusters - 1) if within else 1.0

    def require_clusters(self, score: str) -> None:
        if not 1 < len(self.labels) < self.n_rows:
            raise UndefinedScore(
                f"Number of labels is {len(self.labels):,}, in {self.n_rows:,} rows. "
                f"The {score} needs at least 2 clusters, and fewer clusters than rows."
            )

    def slices(self, n_rows: int, most: int = _MAX_CELLS) -> list[slice]:
        """Cut rows so that their distances to the means take little memory."""
        return strips(n_rows, min(most, max(32, _MAX_CELLS // max(self.means.shape))))


def dispersion_of(column: str, block: Block) -> Dispersion | None:
    block = labelled_rows(block, column)
    return Dispersion.of(block.rows, block.columns[column]) if len(block) else None


def directions_of(column: str, block: Block) -> Dispersion | None:
    block = labelled_rows(block, column)
    return Dispersion.of(unit_rows(block.rows, np.float64), block.columns[column]) if len(block) else None


def weighted_dispersion_of(column: str, block: Block) -> Dispersion | None:
    block = labelled_rows(block.where(np.asarray(block.weights) > 0), column)
    return Dispersion.of(block.rows, block.columns[column], block.weights) if len(block) else None


def davies_bouldin(blocks: Blocks, column: str, clusters: Dispersion, by_direction: bool) -> Fit[float]:
    """Find the score in one more pass. Clusters with the same mean are not compared, as in scikit-learn."""
    clusters.require_clusters("Davies-Bouldin score")
    sums = yield from reduce(blocks, partial(_distances_to_means, column, clusters, by_direction))
    radii = sums / clusters.sizes
    total = 0.0
    for some in clusters.slices(len(radii)):
        apart = np.sqrt(squared_distances(clusters.means[some], clusters.means))
        apart[apart == 0] = np.inf
        total += ((radii[some, None] + radii) / apart).max(axis=1).sum()
    return float(total / len(radii))


def _distances_to_means(column: str, clusters: Dispersion, by_direction: bool, block: Block) -> np.ndarray:
    block = labelled_rows(block, column)
    codes = codes_among(clusters.labels, block.columns[column])
    rows = unit_rows(block.rows, np.float64) if by_direction else block.rows
    return np.bincount(codes, np.sqrt(distances_to(rows, clusters.means, codes)), len(clusters.labels))
