"""Kernel k-means: exact on a matrix of rows x rows, or by k-means on Nystrom features of every row.

For large input the exact solution on landmarks gives the start. The features span its centres and the
landmarks' leading principal axes, so they are few however many the landmarks are.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.demand import Demand
from dclust.algorithms.gathered.base import Landmarks, Solution
from dclust.algorithms.gathered.clusterer import GatheredClusterer
from dclust.algorithms.kmeans.kmeans import KMeans
from dclust.algorithms.neighbours import nearest_neighbours, pair_seconds
from dclust.algorithms.parameters import ClusterCount, Count, NonNegative, Positive, Seed
from dclust.algorithms.spectral.feature_space import (
    KernelFunction,
    given_kernel,
    leading_axes,
    orthonormal_axes,
)
from dclust.algorithms.spectral.kernel_lloyd import kernel_lloyd, widest_steady
from dclust.algorithms.spectral.spectral import SpectralClustering, by_means
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.layout import Layout
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, reduce
from dclust.errors import InputError, warn
from dclust.kernels.centres.nearest import Centres

MOST_EXACT_ROWS = 5000
_LANDMARKS = 500
_LANDMARKS_PER_CLUSTER = 20
_BANDWIDTH_NEIGHBOUR = 7
_SPARE_AXES = 8
_NO_AFFINITY = 1e-10
_FAINT_TIE = 0.003
_TAKEN_BY = {"gamma": ("rbf", "poly"), "degree": ("poly",), "coef0": ("poly",)}


@dataclass(repr=False, eq=False)
class KernelKMeans(GatheredClusterer):
    """K-means in the space in which a kernel is the inner product, where clusters need not be round.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    kernel : {"rbf", "poly", "linear", "precomputed"}, default="rbf"
        "rbf" is `exp(-gamma |x - y|^2)`, "poly" is (gamma x.y + coef0)^degree, and "linear" is x.y.
        "precomputed" takes a symmetric, positive semi-definite matrix.
    gamma : float, optional
        For "poly" the default is 1 / n_features. For "rbf" the default width is the median distance to the
        7th neighbour among 500 rows, doubled once or twice if the clusters stand it.
    degree : int, default=3
        The power of "poly".
    coef0 : float, default=1
        The constant of "poly".
    max_iter : int, default=300
        The most iterations.
    n_landmarks : int, optional
        Approximate the kernel from this many k-means centres. By default up to 5,000 rows are clustered
        exactly, and more through 500 landmarks. A count of at least the rows' is exact.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    gamma_ : float or None
        The value that was used.
    inertia_ : float
        The sum of squared distances to the centres, in the kernel's space.
    points_ : ndarray of shape (n_points, n_features), or None
        The rows or the landmarks. It is None for precomputed input.
    projection_ : ndarray of shape (n_points, n_axes)
        A row's coordinates are `kernel(row, points_) @ projection_`.
    centres_ : ndarray of shape (n_clusters_, n_axes)
        The centres, in those coordinates.
    n_clusters_, n_iter_ : int
        The numbers of clusters and of iterations.
    converged_ : bool
        Whether the labels settled within `max_iter`.
    approximate_ : bool
        Whether landmarks stood in for the rows.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> dclust.KernelKMeans(n_clusters=2, gamma=0.1, random_state=0).fit_predict(X).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    n_clusters: ClusterCount = 8
    _: KW_ONLY
    kernel: Literal["rbf", "poly", "linear", "precomputed"] = "rbf"
    gamma: Positive | None = None
    degree: Count = 3
    coef0: NonNegative = 1
    max_iter: Count = 300
    n_landmarks: Landmarks = None
    random_state: Seed = None

    def _is_precomputed(self) -> bool:
        return self.kernel == "precomputed"

    @property
    def _n_covering(self) -> int:
        """Enough points to trace the clusters' shapes."""
        return max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * self.n_clusters)

    def _n_gathered(self, n_rows: int) -> int:
        if self.n_landmarks is None and n_rows > MOST_EXACT_ROWS and not self._is_precomputed():
            return min(n_rows, self._n_covering)
        return super()._n_gathered(n_rows)

    def _check_size(self, n_rows: int) -> None:
        self._require_clusters(n_rows, self.n_clusters)

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        n_pairs = n_rows**2
        n_bytes = 24 * n_pairs + 64 * n_rows * self.n_clusters
        return Demand(n_bytes, 2e-7 * n_pairs, 3 * pair_seconds(n_pairs, n_features))

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        cost = super().cost(n_rows, n_features, dtype)
        if self._n_gathered(n_rows) == n_rows:
            return cost
        block_rows = Layout.over((n_rows,), (1,), n_features * dtype.itemsize).block_rows
        feature_bytes = 8 * block_rows * (2 * self.n_clusters + _SPARE_AXES)
        return replace(
            cost, passes=cost.passes + self.max_iter + 2, task_bytes=cost.task_bytes + feature_bytes
        )

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        for name, kernels in _TAKEN_BY.items():
            if self.kernel not in kernels and getattr(self, name) != getattr(KernelKMeans, name):
                raise InputError(f"KernelKMeans: kernel={self.kernel!r} has no {name}; remove it.")

    def _fit(self, blocks: Blocks) -> Fit[None]:
        yield from super()._fit(blocks)
        if self.approximate_:
            yield from self._fit_features(blocks)
        if not self.converged_:
            warn(f"KernelKMeans did not converge in max_iter={self.max_iter} iterations; raise it.")

    def _fit_features(self, blocks: Blocks) -> Fit[None]:
        own = Output(self._function(self.gamma_).with_self, np.float64)
        features = keep(blocks.with_column("own", own).transformed(self._features()))
        kmeans = KMeans(self.n_clusters_, init=self.centres_, max_iter=self.max_iter)
        yield from kmeans.fitting(features)
        self.centres_: np.ndarray = kmeans.cluster_centers_
        self.n_iter_, self.converged_ = kmeans.n_iter_, kmeans.converged_
        self.inertia_ = kmeans.inertia_ + (yield from reduce(features, _left_out))

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        gamma = self._gamma(rows, seed)
        matrix = given_kernel(rows) if self._is_precomputed() else self._function(gamma).matrix(rows)
        sizes = np.ones(len(rows)) if weights is None else weights
        start = self._start(matrix, sizes, seed)
        if self.kernel == "rbf" and self.gamma is None and gamma is not None:
            partition, widening = widest_steady(matrix, sizes, start, self.n_clusters, self.max_iter)
            gamma /= widening**2
        else:
            partition = kernel_lloyd(matrix, sizes, start, self.n_clusters, self.max_iter)

        directions = centres = partition.centres(sizes)
        if weights is not None:
            spare = leading_axes(matrix, sizes, self.n_clusters + _SPARE_AXES, seed)
            directions = np.hstack([centres, spare * np.abs(matrix.diagonal()).mean() ** 0.5])
        projection = orthonormal_axes(matrix, directions)
        attributes = {
            "gamma_": gamma,
            "projection_": projection,
            "centres_": centres.T @ matrix @ projection,
            "inertia_": partition.inertia,
            "n_iter_": partition.n_iter,
            "converged_": partition.converged,
        }
        return Solution(partition.labels, attributes, tuple(self._doubts(matrix, centres.shape[1])))

    def _doubts(self, matrix: np.ndarray, n_found: int) -> Iterator[str]:
        if n_found < self.n_clusters:
            yield f"Only {n_found} of n_clusters={self.n_clusters} clusters have rows: too few rows differ."
        if self.kernel == "rbf" and self.gamma and np.median(matrix.sum(axis=1)) < 1 + _NO_AFFINITY:
            yield f"gamma={self.gamma} is so large that most rows are like no other: labels are arbitrary."

    def _gamma(self, rows: np.ndarray, seed: int) -> float | None:
        if self.gamma is not None or self.kernel not in _TAKEN_BY["gamma"]:
            return self.gamma
        if self.kernel == "poly":
            return 1 / rows.shape[1]
        distinct = np.unique(rows, axis=0)
        if len(distinct) == 1:
            return 1.0
        # Among ever more rows the width would shrink until a cluster's sparse rim lost its hold.
        distinct = np.random.default_rng(seed).permutation(distinct)[: self._n_covering]
        distances = nearest_neighbours(distinct, min(_BANDWIDTH_NEIGHBOUR, len(distinct) - 1)).distances
        return float(0.5 / np.median(distances[:, -1]) ** 2)

    def _start(self, matrix: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        """Return the first labels. Random ones stay under a narrow kernel: a row is most like itself."""
        if self.kernel == "rbf" or (self._is_precomputed() and matrix.min() >= 0):
            # A faint tie between all rows keeps a few outliers from being the cheapest part to cut off.
            graph = matrix + _FAINT_TIE * matrix.mean()
            return (
                SpectralClustering(self.n_clusters, affinity="precomputed", assign_labels="cluster_qr")
                ._solve(graph, weights, seed)
                .values
            )
        axes = leading_axes(matrix, weights, self.n_clusters + _SPARE_AXES, seed)
        if not axes.size:
            return np.zeros(len(matrix), np.intp)
        return by_means(matrix @ axes, weights, self.n_clusters, seed)

    def _function(self, gamma: float | None) -> KernelFunction:
        assert self.kernel != "precomputed"
        return KernelFunction(self.kernel, gamma or 1.0, self.degree, self.coef0)

    def _features(self) -> Output:
        features = partial(self._function(self.gamma_).features, self._require_points(), self.projection_)
        return Output(features, np.float64, self.projection_.shape[1])

    def _rule(self, points: np.ndarray, dtype: np.dtype) -> Output:
        return Output(partial(_labels, self._features(), Centres(self.centres_, np.float64)), np.int32)


def _labels(features: Output, centres: Centres, block: Block) -> np.ndarray:
    return centres.labels(features(block))


def _left_out(block: Block) -> float:
    """The squared length that the rows have outside the span of their features."""
    return float(block.columns["own"].sum() - np.einsum("ij,ij->", block.rows, block.rows))
