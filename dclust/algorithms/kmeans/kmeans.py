"""K-means. A full pass costs at most rows x features x clusters multiply-adds, and bounds skip most."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.centres.assignment import Metric, assign, in_metric
from dclust.algorithms.centres.coreset import Pilot, early_pilot, sample_size, weighted_sample
from dclust.algorithms.centres.lloyd import Stop, lloyd
from dclust.algorithms.centres.search import last_sample_size
from dclust.algorithms.centres.staying import staying
from dclust.algorithms.kmeans.base import BaseKMeans
from dclust.algorithms.parameters import ClusterCount, Count, NonNegative, Seed, generator
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, as_closing, together, withholding
from dclust.engine.sampling import MAX_SAMPLE_BYTES, Sample
from dclust.kernels.centres.nearest import Centres

_PLAIN = Stop(300, tol=1e-4)
_LARGE = Stop(4, gain=1e-4)
# With fewer rows per centre, a sample cannot stand in for the data and full passes do the converging.
_LARGE_ROWS_PER_CENTRE = 2000
_SMALL = Stop(300, gain=2e-5)


@dataclass(repr=False, eq=False)
class KMeans(BaseKMeans):
    """K-means that searches on samples and finishes on all rows.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"auto", "k-means++", "random"} or array of shape (n_clusters, n_features), default="auto"
        "auto" searches on samples. The others start plain Lloyd iterations, as in scikit-learn.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" is 10 for `init="random"`, and 1 otherwise.
    max_iter : int, optional
        The most iterations over all rows; by default 300. If neither this nor `tol` is given, `init="auto"`
        stops on large data once a full pass gains less than 1e-4 of the inertia, or after four.
    tol : float, optional
        Stop when the centres' squared movement is below this share of the mean variance; by default 1e-4.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" clusters directions. All-zero rows have none, and are labelled -1.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.
    verbose : 0
        Accepted for scikit-learn's callers. Nothing is printed.
    copy_x : bool, default=True
        Accepted for scikit-learn's callers. The input is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for scikit-learn's callers. Both name the same result.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres.
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre, or of one minus the cosine.
    n_iter_ : int
        The iterations over all rows.
    inertias_ : ndarray of shape (n_iter_,)
        The inertia at the start of each of those.
    stop_reason_ : {"gain", "tol", "max_iter"}
        Why the fit ended.
    converged_ : bool
        Whether it ended before `max_iter`.

    Examples
    --------
    >>> import dclust
    >>> X = [[0], [2], [10], [12]]
    >>> model = dclust.KMeans(n_clusters=2, random_state=0).fit(X)
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[1.0], [11.0]], 4.0)
    """

    n_clusters: ClusterCount = 8
    _: KW_ONLY
    init: Literal["auto", "k-means++", "random"] | np.ndarray = "auto"
    n_init: Literal["auto"] | Count = "auto"
    max_iter: Count | None = None
    tol: NonNegative | None = None
    metric: Metric = "euclidean"
    random_state: Seed = None
    verbose: Literal[0] = 0
    copy_x: bool = True
    algorithm: Literal["lloyd", "elkan"] = "lloyd"

    closing_passes = 1

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        n_sampled = min(n_rows // 4, MAX_SAMPLE_BYTES // (n_features * dtype.itemsize + 32))
        is_large = n_sampled >= _LARGE_ROWS_PER_CENTRE * self.n_clusters
        choosing_passes = 0 if self._searches or self._n_starts(if_random=10) == 1 else 1
        return self._cost(3 + self._stop(is_large).max_iter + choosing_passes, n_rows, n_features, dtype)

    @property
    def pilot_passes(self) -> int:
        return 1 if self._searches and self.metric == "euclidean" else 0  # cosine leaves all-zero rows out

    def pilot(self, blocks: Blocks) -> Fit[Pilot | None]:
        return early_pilot(blocks, last_sample_size(blocks, self.n_clusters), generator(self.random_state))

    def _fit(self, blocks: Blocks) -> Fit[None]:
        blocks = self._kept_in_metric(blocks)
        starts, stop = yield from self._starts(blocks)
        yield from self._converge(blocks, starts, stop, len(starts))

    def closing(self, blocks: Blocks) -> Fit[None]:
        return self._measure(in_metric(blocks, self.metric), Centres(self.cluster_centers_, blocks.dtype))

    def _converge(self, blocks: Blocks, starts: list[np.ndarray], stop: Stop, n_fits: int) -> Fit[None]:
        """Iterate from each start, and keep the best."""
        fits = (lloyd(blocks, Centres(points, blocks.dtype), stop, self.metric, n_fits) for points in starts)
        solutions = yield from together(fits)
        # Labels and inertia are those of the centres as they are stored, in the data's dtype.
        stored, best = [solution.centres.rounded(blocks.dtype) for solution in solutions], 0
        if len(stored) > 1:
            found = yield from together(assign(blocks, centres) for centres in stored)
            best = int(np.argmin([members.inertia for members in found]))
        solution = solutions[best]
        self._record(solution.centres.points, solution.inertia, blocks.dtype)
        self.n_iter_, self.stop_reason_ = solution.n_iter, solution.reason
        self.inertias_ = self._in_metric(1.0) * np.array(solution.inertias)
        self.converged_ = solution.reason != "max_iter"
        yield from as_closing(self._measure(blocks, stored[best]))

    def _measure(self, blocks: Blocks, centres: Centres) -> Fit[None]:
        """Record the exact inertia from the final assignment, and warn of empty clusters."""
        members = yield from assign(blocks, centres)
        self.inertia_ = self._in_metric(members.inertia)
        self._warn_of_empty_clusters(members)

    def _starts(self, blocks: Blocks) -> Fit[tuple[list[np.ndarray], Stop]]:
        if not self._searches and not isinstance(self.init, str):
            return [self._given_start(blocks.n_features)], self._stop(False)
        rng = generator(self.random_state)
        size = (last_sample_size if self._searches else sample_size)(blocks, self.n_clusters)
        sample, n_rows = yield from weighted_sample(blocks, size, self.n_clusters, rng)
        if not self._searches:
            n_starts = self._n_starts(if_random=10)
            return [self._drawn_start(sample, rng) for _ in range(n_starts)], self._stop(False)
        points, stop, _ = self._search(sample, n_rows, size, rng)
        return [points], stop

    def _search(
        self, sample: Sample, n_rows: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Stop, bool]:
        """Return centres from about `size` rows, how to finish them, and whether so many stand in for all."""
        is_large = len(sample) < n_rows and size >= _LARGE_ROWS_PER_CENTRE * self.n_clusters
        (points, stays), stop = self._searched_start(sample, rng), self._stop(is_large)
        return points, staying(stop) if stays else stop, is_large

    def _stop(self, is_large: bool) -> Stop:
        if self._searches and self.max_iter is None and self.tol is None:
            return _LARGE if is_large else _SMALL
        return Stop(self.max_iter or _PLAIN.max_iter, _PLAIN.tol if self.tol is None else self.tol)


def shares_a_sample(estimator: object) -> bool:
    """Whether `draft_together` can fit copies of it."""
    return isinstance(estimator, KMeans) and isinstance(estimator.init, str) and estimator.init == "auto"


def draft_together(
    models: list[KMeans], blocks: Blocks, warnings: list[list[str]]
) -> Fit[list[Fit[None] | None]]:
    """Fit models of rising `n_clusters` from one sample, and give the passes that each still lacks.

    Centres from a large sample are all but final, so those stay drafts until one is chosen.
    A model that is finished here leaves its warnings in its own list.
    """
    largest = models[-1]
    blocks = largest._kept_in_metric(blocks)
    rng, size = generator(largest.random_state), last_sample_size(blocks, largest.n_clusters)
    sample, n_rows = yield from weighted_sample(blocks, size, largest.n_clusters, rng)
    lacking, unfinished = [], []
    for model, held in zip(models[::-1], warnings[::-1], strict=True):
        size = last_sample_size(blocks, model.n_clusters)
        sample = sample.thinned(size) if 1.1 * size < len(sample) and n_rows > 2 * size else sample
        points, stop, is_large = model._search(sample, n_rows, size, rng)
        model.n_features_in_ = blocks.n_features
        model._record(points, np.nan, blocks.dtype)
        rest = model._converge(blocks, [points], stop, 1 if is_large else len(models))
        lacking.append(rest if is_large else None)
        unfinished += [] if is_large else [withholding(rest, held)]
    yield from together(unfinished)
    return lacking[::-1]
