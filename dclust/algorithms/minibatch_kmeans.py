"""Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

A batch is too small to repay a pass, so each *round* is one pass that draws many batches from all the
blocks at once. The order of the stored rows therefore does not matter. The steps run on the driver.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np

from dclust.algorithms.base import Cost, Estimator
from dclust.algorithms.centres import Members, Metric, assign, in_metric
from dclust.algorithms.kmeans_base import BaseKMeans
from dclust.algorithms.kmeans_search import search
from dclust.algorithms.parameters import (
    ClusterCount,
    Count,
    NonNegative,
    Range,
    Seed,
    check_parameters,
    generator,
    require_rows,
)
from dclust.engine.blocks import Blocks
from dclust.engine.context import current
from dclust.engine.driver import drive
from dclust.engine.mapping import map_rows
from dclust.engine.memory import keep
from dclust.engine.passes import Fit
from dclust.engine.sampling import Sample, draw_sample, largest_sample
from dclust.errors import InputError
from dclust.kernels.direct import distances_to
from dclust.kernels.nearest import Centres
from dclust.kernels.norms import unit_rows

_FIRST_ROUND_BATCHES = 128
_ROUND_GROWTH = 4
_TYPICAL_ROUNDS = 3
# Batches over which the inertia is smoothed. A window that grew with the data would delay the stop.
_SMOOTHING_BATCHES = 16
_LEAST_STEPS = 64
_REASSIGN_EVERY = 10
# In a fit, step t weighs as t to this power. A plain mean never forgets the poor early assignments:
# on overlapping clusters it was 1.5% worse after the same steps.
_FORGETTING = 4
_INIT_ROWS_PER_CENTRE = 32


@dataclass(repr=False, eq=False)
class MiniBatchKMeans(BaseKMeans):
    """K-means from small random batches: rougher than `KMeans`, and able to learn piece by piece.

    Parameters
    ----------
    n_clusters, metric, random_state, verbose : as in `KMeans`.
    init : "auto" (the local search of `KMeans`), "k-means++", "random" or an (n_clusters, features) array.
    n_init : starts compared on `init_size` rows; "auto" is 3 for "random" and 1 otherwise.
    batch_size : rows per step; by default 1024, or 8 per cluster if that is more.
    max_iter : the most epochs, each as many steps as would cover all rows.
    tol : stop when a step moves the centres less than this share of the mean variance.
    max_no_improvement : stop after this many steps without a new low of the smoothed inertia.
    init_size : rows to seed from; by default three batches, or 32 per cluster if that is more.
    reassignment_ratio : a centre with under this share of the largest count moves to a random row.
        One that alone serves its rows, such as that of a small distant cluster, stays.
    compute_labels : false skips the last pass; `inertia_` is then an estimate and `labels_` is absent.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_ : as in `KMeans`.
    n_steps_, n_iter_ : the steps taken, and the epochs begun.
    counts_ : the weight that each centre has learnt from.
    """

    n_clusters: ClusterCount = 8
    _: KW_ONLY
    init: Literal["auto", "k-means++", "random"] | np.ndarray = "auto"
    n_init: Literal["auto"] | Count = "auto"
    batch_size: Count | None = None
    max_iter: Count = 100
    tol: NonNegative = 0.0
    max_no_improvement: Count | None = 10
    init_size: Count | None = None
    reassignment_ratio: Annotated[float, Range(0, 1)] = 0.01
    compute_labels: bool = True
    metric: Metric = "euclidean"
    random_state: Seed = None
    verbose: Literal[0] = 0

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        return self._cost(_TYPICAL_ROUNDS + 1, n_rows, n_features, dtype)

    @property
    def _batch_rows(self) -> int:
        return self.batch_size or max(1024, 8 * self.n_clusters)

    def _fit(self, blocks: Blocks) -> Fit[None]:
        if self.metric == "cosine":
            blocks = keep(in_metric(blocks, self.metric))
        rng = generator(self.random_state)
        size = _FIRST_ROUND_BATCHES * self._batch_rows
        sample, n_rows = yield from self._round(blocks, size, rng)
        centres = self._start(sample, n_rows, rng)
        steps_per_epoch = -(-n_rows // self._batch_rows)
        progress = _Progress(
            self.max_no_improvement,
            min(steps_per_epoch, _SMOOTHING_BATCHES),
            min(steps_per_epoch, _LEAST_STEPS),
        )
        least_movement = self.tol and self.tol * float(sample.rows.var(axis=0, dtype=np.float64).mean())
        self.converged_ = False
        while True:
            for rows, weights in _batches(sample, self._batch_rows, rng):
                current().observer.check()
                centres, members, movement = self._step(centres, rows, weights, rng)
                stalled = progress.has_stalled(members.inertia / members.weights.sum())
                self.converged_ = stalled or movement <= least_movement
                if self.converged_ or self.n_steps_ >= self.max_iter * steps_per_epoch:
                    self.n_iter_ = -(-self.n_steps_ // steps_per_epoch)
                    return (
                        yield from self._finish(blocks, centres, progress.smoothed * sample.weights.sum())
                    )
            if len(sample) < n_rows:
                size *= _ROUND_GROWTH
                sample, _ = yield from self._round(blocks, size, rng)

    def _round(self, blocks: Blocks, size: int, rng: np.random.Generator) -> Fit[tuple[Sample, int]]:
        size = max(
            min(size, largest_sample(blocks)), 4 * self.n_clusters, self._batch_rows, self.init_size or 0, 64
        )
        return draw_sample(blocks, size, int(rng.integers(2**62)))

    def _start(self, sample: Sample, n_rows: int, rng: np.random.Generator) -> Centres:
        require_rows(n_rows, self.n_clusters)
        self.counts_, self.n_steps_ = np.zeros(self.n_clusters), 0
        by_default = max(3 * self._batch_rows, _INIT_ROWS_PER_CENTRE * self.n_clusters)
        part = sample.thinned(max(self.n_clusters, self.init_size or by_default))
        n_starts = self._n_starts(if_random=3)
        if self._searches:
            points = search(part, self.n_clusters, n_starts, self.metric, rng, self._earlier)
            self.counts_ = _members(
                Centres(points, part.rows.dtype), part.rows, part.row_weights
            ).weights.copy()
            return Centres(points, part.rows.dtype)
        if not isinstance(self.init, str):
            return Centres(self._given_start(part.rows.shape[1]), part.rows.dtype)
        starts = [self._drawn_start(part, rng) for _ in range(n_starts)]
        candidates = [Centres(points, part.rows.dtype) for points in starts]
        if n_starts == 1:
            return candidates[0]
        return min(candidates, key=lambda centres: _members(centres, part.rows, part.weights).inertia)

    def _step(
        self, centres: Centres, rows: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[Centres, Members, float]:
        members = _members(centres, rows, weights)
        self.counts_ *= (self.n_steps_ + 1) / (self.n_steps_ + 1 + _FORGETTING)
        points = self._learn(centres.points, members)
        if self._is_time_to_reassign():
            self._reassign(points, rows, weights, members, rng)
        return centres.moved_to(points), members, float(((points - centres.points) ** 2).sum())

    def _learn(self, points: np.ndarray, members: Members) -> np.ndarray:
        """Each centre is the running mean of all the rows that it has been given."""
        self.counts_ = self.counts_ + members.weights
        self.n_steps_ += 1
        points = points + members.offsets / np.where(self.counts_ > 0, self.counts_, 1)[:, None]
        return unit_rows(points) if self.metric == "cosine" else points

    def _is_time_to_reassign(self) -> bool:
        return self.reassignment_ratio > 0 and self.n_steps_ % _REASSIGN_EVERY == 0

    def _reassign(
        self,
        points: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        members: Members,
        rng: np.random.Generator,
    ) -> None:
        rare = self.counts_ < self.reassignment_ratio * self.counts_.max()
        if not rare.any():
            return
        others = Centres(points[~rare], np.float64)
        squared = distances_to(points[rare], others.points, others.labels(points[rare]))
        # Losing the centre must cost less than an average cluster's inertia.
        average = members.inertia / members.weights.sum() * self.counts_.mean()
        idle = np.flatnonzero(rare)[self.counts_[rare] * squared <= average][: len(rows) // 2]
        points[idle] = rows[rng.choice(len(rows), len(idle), p=weights / weights.sum())]
        self.counts_[idle] = self.counts_[~rare].min()

    def _finish(self, blocks: Blocks, centres: Centres, estimate: float) -> Fit[None]:
        stored = Centres(centres.points.astype(blocks.dtype), blocks.dtype)
        if self.compute_labels:
            members = yield from assign(blocks, stored)
            estimate = members.inertia
            self._warn_of_empty_clusters(members)
        self._record(stored.points, estimate, blocks.dtype)

    def _fit_blocks(self, blocks: Blocks) -> Blocks:
        if self.compute_labels:
            return super()._fit_blocks(blocks)
        self.__dict__.pop("labels_", None)
        return Estimator._fit_blocks(self, blocks)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step with all of `X` as the batch, however large it is."""
        with self._all_or_nothing():
            return self._partial_fit(X, sample_weight)

    def _partial_fit(self, X: Any, sample_weight: Any) -> Self:
        is_first = not hasattr(self, "cluster_centers_")
        given = (
            self._training_table(X, sample_weight).blocks if is_first else self._new_blocks(X, sample_weight)
        )
        blocks = keep(in_metric(given, self.metric))
        if is_first:
            self.check(given)
            self.n_features_in_ = given.n_features
            self._rng = generator(self.random_state)
            centres = self._start(*drive(self._round(blocks, 3 * self._batch_rows, self._rng)), self._rng)
        else:
            check_parameters(self)
            if self.n_clusters != self.n_clusters_:
                raise InputError(
                    f"partial_fit cannot take a model of {self.n_clusters_} clusters to "
                    f"n_clusters={self.n_clusters}; use fit or a new estimator."
                )
            centres = Centres(self.cluster_centers_, blocks.dtype)
        members = drive(assign(blocks, centres))
        points = self._learn(centres.points, members)
        if self._is_time_to_reassign():
            rng = self.__dict__.setdefault("_rng", generator(self.random_state))
            sample, _ = drive(self._round(blocks, self._batch_rows, rng))
            self._reassign(points, sample.rows, sample.weights, members, rng)
        stored = Centres(points.astype(blocks.dtype), blocks.dtype)
        self._record(
            stored.points,
            (drive(assign(blocks, stored)) if self.compute_labels else members).inertia,
            blocks.dtype,
        )
        if self.compute_labels:
            self.labels_ = map_rows(given, self.outputs(given.dtype)["labels"])
        return self


@dataclass
class _Progress:
    patience: int | None
    window: int
    least_steps: int  # a batch's inertia is noisy, and an early lucky one would end the fit
    n_steps: int = 0
    smoothed: float = 0.0
    lowest: float = np.inf
    since_lowest: int = 0

    def has_stalled(self, inertia: float) -> bool:
        self.n_steps += 1
        self.smoothed += (inertia - self.smoothed) / min(self.n_steps, self.window)
        if self.n_steps >= self.least_steps:
            self.since_lowest = 0 if self.smoothed < self.lowest else self.since_lowest + 1
            self.lowest = min(self.lowest, self.smoothed)
        return self.patience is not None and self.since_lowest >= self.patience


def _batches(sample: Sample, size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for which in np.array_split(rng.permutation(len(sample)), max(1, round(len(sample) / size))):
        yield sample.rows.take(which, axis=0), sample.row_weights[which]


def _members(centres: Centres, rows: np.ndarray, weights: np.ndarray) -> Members:
    return Members(centres.sums(rows, weights))
