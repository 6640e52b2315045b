"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), in memory linear in rows whatever `eps` is."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np

from dclust.algorithms.demand import Demand
from dclust.algorithms.density.core_rows import MOST_CONNECTING_THREADS, Cores, cluster_matrix, cluster_rows
from dclust.algorithms.density.suggested_eps import MOST_TRIALS, steady_radius, uselessness, usual_radius
from dclust.algorithms.gathered.base import Landmarks, Solution
from dclust.algorithms.gathered.metric_clusterer import MetricClusterer
from dclust.algorithms.gathered.precomputed import require_distances
from dclust.algorithms.neighbours import NeighbourIndex, pair_seconds
from dclust.algorithms.parameters import Count, Positive, Range, Seed
from dclust.engine.block import NOISE, Block, Output
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
from dclust.kernels.neighbours.density import Ball

Metric = Literal[
    "euclidean",
    "l2",
    "manhattan",
    "cityblock",
    "l1",
    "chebyshev",
    "minkowski",
    "cosine",
    "haversine",
    "precomputed",
]

_NEARLY_ALL = 0.9
_SAMPLED_ROWS = 1000
_TRIAL_SECONDS = 30


@dataclass(repr=False, eq=False)
class DBSCAN(MetricClusterer):
    """Find connected regions of high density, and label the rows outside them as noise, -1.

    Parameters
    ----------
    eps : float, default=0.5
        The radius of a row's neighbourhood.
    min_samples : int, default=5
        The rows, itself included, that a neighbourhood must hold for its row to be a core row.
    metric : str, default="euclidean"
        "euclidean" ("l2"), "manhattan" ("cityblock", "l1"), "chebyshev", "minkowski", "cosine", "haversine"
        or "precomputed". "haversine" takes latitude and longitude, and `eps`, in radians. Under "cosine",
        all-zero rows are noise.
    p : float, optional
        The power of "minkowski"; by default 2.
    n_landmarks : int, optional
        Cluster this many k-means centres, each weighted by its size, in place of the rows.
    random_state : int, RandomState or None, default=None
        The seed for the landmarks. Nothing else is random.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    n_clusters_ : int
        The number of clusters.
    core_sample_indices_ : ndarray of shape (n_core_rows,)
        The numbers of the core rows among the complete rows, or among the landmarks.
    components_ : ndarray of shape (n_core_rows, n_features)
        Those rows. It is absent for precomputed input.
    approximate_ : bool
        Whether landmarks stood in for the rows.

    Examples
    --------
    >>> import dclust
    >>> dclust.DBSCAN(eps=1.5, min_samples=2).fit_predict([[0], [1], [10], [11], [50]]).tolist()
    [0, 0, 1, 1, -1]
    """

    eps: Positive = 0.5
    _: KW_ONLY
    min_samples: Count = 5
    metric: Metric = "euclidean"
    p: Annotated[float, Range(1)] | None = None
    n_landmarks: Landmarks = None
    random_state: Seed = None

    @property
    def components_(self) -> np.ndarray:
        if self.points_ is None:
            raise AttributeError("There is no components_ for precomputed input.")
        return self.points_[self.core_sample_indices_] if self.approximate_ else self.points_

    def _power(self) -> float:
        return super()._power() if self.p is None else float(self.p)

    def _ball(self, n_features: int) -> Ball:
        radius = float(self.eps)
        # On the unit sphere, both metrics grow with the chord.
        if self.metric == "cosine":
            radius = (2 * radius) ** 0.5
        elif self.metric == "haversine":
            radius = 2 * np.sin(radius / 2) if radius < np.pi else 3.0
        return Ball.of(float(radius), self._power(), n_features)

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        if self._is_precomputed():
            return Demand(2 * n_rows**2, 1e-9 * n_rows**2)
        n_bytes = n_rows * (
            2 * n_features * dtype.itemsize + 8 * min(n_features, 8) + 64 + 8 * MOST_CONNECTING_THREADS
        )
        # What the tree cannot rule out about triples with each feature.
        met = min(n_rows, 100 * 3 ** min(n_features, 20))
        return Demand(n_bytes, threaded_seconds=pair_seconds(n_rows * met, n_features))

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        if self.p is not None and self.metric != "minkowski":
            raise InputError(f"p={self.p} applies only to metric='minkowski'; got metric={self.metric!r}.")
        if self.metric == "haversine" and blocks.n_features != 2:
            raise InputError(
                f"metric='haversine' needs latitude and longitude; got {blocks.n_features} features."
            )

    def _in_space(self, rows: np.ndarray) -> np.ndarray:
        return _on_sphere(rows) if self.metric == "haversine" else super()._in_space(rows)

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        if self._is_precomputed():
            require_distances(rows)
        points = self._in_space(rows)
        labels, cores = self._clustered(points, weights)
        # Whoever chose eps may be after a few dense spots, or a few outliers.
        fault = uselessness(labels, weights, _NEARLY_ALL if self.eps == DBSCAN.eps else 1.0)
        if weights is not None and 2 * np.count_nonzero(np.bincount(labels + 1)[1:] == 1) > len(rows):
            fault = "most landmarks are out of reach of all the others, so each is a cluster of its own"
        warnings = (f"At eps={self.eps}, {fault}. {self._advice(points, weights)}",) if fault else ()
        return Solution(labels, {"core_sample_indices_": cores}, warnings, cores if weights is None else None)

    def _clustered(self, points: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if self._is_precomputed():
            return cluster_matrix(points, self.eps, self.min_samples)
        return cluster_rows(points, weights, self._ball(points.shape[1]), self.min_samples)

    def _advice(self, points: np.ndarray, weights: np.ndarray | None) -> str:
        """Name an eps that suits the rows. It is tried on them, unless that would take long."""
        n_rows = len(points) if weights is None else int(weights.sum())
        if n_rows < self.min_samples:
            return f"Lower min_samples={self.min_samples}, which is more than the rows ({n_rows:,})."
        reaches = self._reaches(points, max(2, -(-self.min_samples * len(points) // n_rows)))
        if not reaches.any():
            return "Most rows have exact copies, so choose eps by the gaps between distinct rows."
        reaches = reaches[reaches > 0]

        def labels_at(eps: float) -> np.ndarray:
            return replace(self, eps=eps)._clustered(points, weights)[0]

        demand = self._demand(len(points), points.shape[1], points.dtype)
        if MOST_TRIALS * (demand.serial_seconds + demand.threaded_seconds) > _TRIAL_SECONDS:
            return f"The distances between neighbours suggest eps={usual_radius(reaches):g}."
        eps = steady_radius(reaches, weights, labels_at) or usual_radius(reaches)
        sizes = np.bincount(labels_at(eps) - NOISE, weights)
        return (
            f"The distances between neighbours suggest eps={eps:g}, which gives {len(sizes) - 1:,} "
            f"{'cluster' if len(sizes) == 2 else 'clusters'} and {sizes[0] / n_rows:.0%} noise."
        )

    def _reaches(self, points: np.ndarray, k: int) -> np.ndarray:
        """For a sample of the points, the least eps that takes in `k` points, counting the point itself."""
        k = min(k, len(points))
        sample = points[np.random.default_rng(0).choice(len(points), min(len(points), _SAMPLED_ROWS), False)]
        if self._is_precomputed():
            return np.partition(sample, k - 1)[:, k - 1].clip(0)
        reaches = NeighbourIndex(points, self._power()).query(sample, k).distances[:, -1]
        if self.metric == "haversine":
            return 2 * np.arcsin(np.minimum(reaches / 2, 1))
        return reaches**2 / 2 if self.metric == "cosine" else reaches

    def _rule_in_space(self, points: np.ndarray, dtype: np.dtype) -> Output:
        if self.approximate_:
            rule = super()._rule_in_space(points, dtype)
        else:
            cores = Cores(points, self.point_values_, self._ball(points.shape[1]))
            rule = Output(partial(_reached, cores), np.int32)
        return replace(rule, function=partial(_from_angles, rule)) if self.metric == "haversine" else rule


def _on_sphere(angles: np.ndarray) -> np.ndarray:
    latitude, longitude = angles.astype(np.float64).T
    if (farthest := np.abs(latitude).max(initial=0)) > np.pi / 2 + 1e-6:
        raise InputError(
            "metric='haversine' takes latitude and then longitude, in radians; "
            f"found a latitude of {farthest:g}."
        )
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=1)


def _reached(cores: Cores, block: Block) -> np.ndarray:
    return cores.label(block.rows)


def _from_angles(rule: Output, block: Block) -> np.ndarray:
    return rule(block.with_rows(_on_sphere(block.rows)))
