"""Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

A batch is too small to repay a pass, so each *round* is one pass that draws many batches from all the
blocks at once. The order of the stored rows therefore does not matter. The steps run on the driver.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np

from dclust.algorithms.base import Cost, Estimator
from dclust.algorithms.centres.assignment import Members, Metric, assign
from dclust.algorithms.centres.lloyd import Stop, lloyd
from dclust.algorithms.centres.staying import staying
from dclust.algorithms.kmeans.base import BaseKMeans
from dclust.algorithms.kmeans.minibatch_steps import Learner, Progress, batches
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
from dclust.kernels.centres.nearest import Centres

_FIRST_ROUND_BATCHES = 128
_ROUND_GROWTH = 4
_TYPICAL_ROUNDS = 3
_INIT_ROWS_PER_CENTRE = 32


@dataclass(repr=False, eq=False)
class MiniBatchKMeans(BaseKMeans):
    """K-means from small random batches: rougher than `KMeans`, and able to learn piece by piece.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"auto", "k-means++", "random"} or array of shape (n_clusters, n_features), default="auto"
        The start. "auto" is the local search of `KMeans`.
    n_init : int or "auto", default="auto"
        The starts that are compared on `init_size` rows. "auto" is 3 for "random", and 1 otherwise.
    batch_size : int, optional
        The rows of one step; by default 1024, or 8 for each cluster if that is more.
    max_iter : int, default=100
        The most epochs, which allow `max_iter * n_rows // batch_size` steps.
    tol : float, default=0.0
        Stop when a step moves the centres less than this share of the mean variance.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a new low of the smoothed inertia.
    init_size : int, optional
        The rows to seed from; by default three batches, or 32 for each cluster if that is more.
    reassignment_ratio : float, default=0.01
        A centre with under this share of the largest count moves to a random row. One that alone serves
        its rows, such as that of a small distant cluster, stays.
    compute_labels : bool, default=True
        False skips the last pass. `inertia_` is then an estimate, and `labels_` is absent.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" clusters directions. All-zero rows have none, and are labelled -1.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.
    verbose : 0
        Accepted for scikit-learn's callers. Nothing is printed.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres.
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre, or of one minus the cosine.
    n_steps_, n_iter_ : int
        The steps taken, and the epochs begun.
    counts_ : ndarray of shape (n_clusters,)
        The weight that each centre has learnt from.

    Examples
    --------
    >>> import dclust
    >>> X = [[0], [2], [10], [12]]
    >>> model = dclust.MiniBatchKMeans(n_clusters=2, random_state=0).fit(X)
    >>> sorted(model.cluster_centers_.round().tolist())
    [[1.0], [11.0]]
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
        blocks = self._kept_in_metric(blocks)
        rng = generator(self.random_state)
        size = _FIRST_ROUND_BATCHES * self._batch_rows
        sample, n_rows = yield from self._round(blocks, size, rng)
        require_rows(n_rows, self.n_clusters)
        points, stays = self._searched_start(sample, rng) if self._earlier else (None, False)
        if points is not None and stays:
            return (yield from self._stay(blocks, points))
        learner = self._start(sample, n_rows, rng, points)
        centres, batch_rows = Centres(learner.points, blocks.dtype), min(self._batch_rows, n_rows)
        progress = Progress(self.max_no_improvement, -(-n_rows // batch_rows))
        least_movement = self.tol and self.tol * float(sample.rows.var(axis=0, dtype=np.float64).mean())
        while True:
            for rows, weights in batches(sample, self._batch_rows, rng):
                current().observer.check()
                members = Members(centres.sums(rows, weights))
                learner.forget()
                learner.learn(members)
                if learner.is_time_to_reassign:
                    learner.reassign(rows, weights, members, rng)
                movement = float(np.square(learner.points - centres.points).sum())
                centres = centres.moved_to(learner.points)
                stalled = progress.has_stalled(members.inertia / members.weights.sum())
                self.converged_ = stalled or (self.tol > 0 and movement <= least_movement)
                if self.converged_ or learner.n_steps >= self.max_iter * n_rows // batch_rows:
                    self.n_iter_ = -(-learner.n_steps * batch_rows // n_rows)
                    estimate = progress.smoothed * sample.weights.sum()
                    return (yield from self._finish(blocks, centres, learner, estimate))
            if len(sample) < n_rows:
                size *= _ROUND_GROWTH
                del sample  # to make room for the next
                sample, _ = yield from self._round(blocks, size, rng)

    def _stay(self, blocks: Blocks, points: np.ndarray) -> Fit[None]:
        """Keep earlier centres in place by full passes. The noise of batches would relabel rows."""
        solution = yield from lloyd(
            blocks, Centres(points, blocks.dtype), staying(Stop(_TYPICAL_ROUNDS)), self.metric
        )
        self.n_iter_, self.converged_ = solution.n_iter, solution.reason != "max_iter"
        learner = Learner(
            solution.centres.points, solution.members.weights, self.metric, self.reassignment_ratio
        )
        yield from self._finish(blocks, solution.centres, learner, solution.inertia)

    def _round(self, blocks: Blocks, size: int, rng: np.random.Generator) -> Fit[tuple[Sample, int]]:
        size = max(
            min(size, largest_sample(blocks)), 4 * self.n_clusters, self._batch_rows, self.init_size or 0, 64
        )
        return draw_sample(blocks, size, int(rng.integers(2**62)))

    def _start(
        self, sample: Sample, n_rows: int, rng: np.random.Generator, found: np.ndarray | None = None
    ) -> Learner:
        require_rows(n_rows, self.n_clusters)
        by_default = max(3 * self._batch_rows, _INIT_ROWS_PER_CENTRE * self.n_clusters)
        part = sample.thinned(max(self.n_clusters, self.init_size or by_default))
        n_starts, counts = self._n_starts(if_random=3), np.zeros(self.n_clusters)

        def members(points: np.ndarray, weights: np.ndarray) -> Members:
            return Members(Centres(points, part.rows.dtype).sums(part.rows, weights))

        if self._searches:
            points = self._searched_start(part, rng).points if found is None else found
            counts = members(points, part.row_weights).weights
        elif not isinstance(self.init, str):
            points = self._given_start(part.rows.shape[1])
        else:
            starts = [self._drawn_start(part, rng) for _ in range(n_starts)]
            points = min(starts, key=lambda start: members(start, part.weights).inertia)
        return Learner(points, counts, self.metric, self.reassignment_ratio)

    def _finish(
        self, blocks: Blocks, earlier: Centres, learner: Learner, estimate: float, is_final: bool = True
    ) -> Fit[None]:
        """Set the fitted attributes. `estimate` stands for the inertia if labels are not wanted."""
        stored = earlier.moved_to(learner.points.astype(blocks.dtype))
        members = (yield from assign(blocks, stored)) if self.compute_labels else None
        self._record(stored.points, members.inertia if members else estimate, blocks.dtype)
        self.counts_, self.n_steps_ = learner.counts, learner.n_steps
        if members and is_final:
            self._warn_of_empty_clusters(members)

    def _fit_blocks(self, blocks: Blocks) -> Blocks:
        if self.compute_labels:
            return super()._fit_blocks(blocks)
        self.__dict__.pop("labels_", None)
        return Estimator._fit_blocks(self, blocks)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the model and return the rows' clusters, even if `compute_labels` is false.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        array of int32, of shape (n_rows,)
            The labels.

        Examples
        --------
        >>> import dclust
        >>> dclust.MiniBatchKMeans(n_clusters=2, init=[[0], [9]]).fit_predict([[0], [1], [10]]).tolist()
        [0, 0, 1]
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step with all of `X` as the batch, however large it is.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        self
            The estimator, with its centres moved.

        Examples
        --------
        >>> import dclust
        >>> model = dclust.MiniBatchKMeans(n_clusters=2, init=[[0], [9]])
        >>> model.partial_fit([[0], [10]]).partial_fit([[2], [12]]).cluster_centers_.tolist()
        [[1.0], [11.0]]
        """
        with self._all_or_nothing():
            return self._partial_fit(X, sample_weight)

    def _partial_fit(self, X: Any, sample_weight: Any) -> Self:
        is_first = not hasattr(self, "cluster_centers_")
        given = keep(
            self._training_table(X, sample_weight).blocks if is_first else self._new_blocks(X, sample_weight)
        )
        blocks = self._kept_in_metric(given)
        if is_first:
            self.begin(given)
            self._rng = generator(self.random_state)
            learner = self._start(*drive(self._round(blocks, 3 * self._batch_rows, self._rng)), self._rng)
        else:
            check_parameters(self)
            if self.n_clusters != self.n_clusters_:
                raise InputError(
                    f"partial_fit cannot take a model of {self.n_clusters_} clusters to "
                    f"n_clusters={self.n_clusters}; use fit or a new estimator."
                )
            learner = Learner(
                self.cluster_centers_, self.counts_, self.metric, self.reassignment_ratio, self.n_steps_
            )
        centres = Centres(learner.points, blocks.dtype)
        members = drive(assign(blocks, centres))
        learner.learn(members)
        if learner.is_time_to_reassign:
            rng = self.__dict__.setdefault("_rng", generator(self.random_state))
            sample, _ = drive(self._round(blocks, self._batch_rows, rng))
            learner.reassign(sample.rows, sample.weights, members, rng)
        drive(self._finish(blocks, centres, learner, members.inertia, is_final=False))
        if self.compute_labels:
            self.labels_ = map_rows(given, self.outputs(given.dtype)["labels"])
        return self
