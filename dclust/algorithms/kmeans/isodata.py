"""ISODATA: k-means whose count of clusters follows from limits on their size, width and spacing.

It runs to its end on a sample, and then again on all the rows, where little is left to do.
"""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.centres.base import CentreModel, given_centres
from dclust.algorithms.centres.coreset import sample_size, weighted_sample
from dclust.algorithms.centres.lloyd import Stop
from dclust.algorithms.centres.search import last_sample_size, search
from dclust.algorithms.centres.staying import new_groups, staying
from dclust.algorithms.kmeans.isodata_limits import Limits, limits_between_groups, typical_limits
from dclust.algorithms.kmeans.isodata_rules import Clusters, Outcome, Rules, organise, settle
from dclust.algorithms.parameters import (
    ClusterCount,
    Count,
    NonNegative,
    Positive,
    Seed,
    generator,
    require_rows,
)
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import Fit
from dclust.engine.sampling import MAX_SAMPLE_BYTES, Sample
from dclust.errors import InputError, warn
from dclust.kernels.centres.merge_closest import merge_closest

_ON_SAMPLE = Stop(100, gain=1e-4)
_ON_ALL_ROWS = Stop(4, gain=1e-4)
# A Gaussian's halves are 1.6 deviations apart, so at this ratio no merge undoes a split.
_DISTANCE_PER_STD = 1.5
_MIN_SIZE_SHARE = 0.01
_MIN_ROWS_PER_DEVIATION = 4
# Default limits come from a sample, so earlier clusters are held to them only within this factor.
_LENIENCE = 1.5
# Of the mean size. A smaller cluster is often a heavy tail, which is wide on every night.
_JUDGED_SHARE = 0.2


@dataclass(repr=False, eq=False)
class ISODATA(CentreModel):
    """K-means that drops small clusters, merges close ones and splits wide ones.

    Parameters
    ----------
    expected_clusters : int, default=8
        The count to start from.
    min_cluster_size : float, optional
        Smaller clusters are dropped. It is in rows, or in weight, and by default 1% of an expected cluster.
    max_std : float, optional
        A cluster is split if its standard deviation along some feature is larger.
    min_distance : float, optional
        Clusters are merged if their centres are closer. Given only `max_std`, it is 1.5 times that.
        By default both come from k-means on a sample: they keep separated groups whole and apart if there
        are any, and otherwise are twice a typical cluster's width and half its spacing.
    max_clusters : int, optional
        No split goes beyond this count. The default is twice `expected_clusters`.
    max_iter : int, default=50
        The most rounds, each of which lets the centres settle and then applies one rule.
    init : array of shape (n_centres, n_features), optional
        Any number of starting centres, in place of those that k-means finds.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.

    Attributes
    ----------
    cluster_centers_, cluster_std_ : ndarray of shape (n_clusters_, n_features)
        Each cluster's centre, and its standard deviation along each feature.
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    n_clusters_ : int
        The number of clusters.
    min_cluster_size_, max_std_, min_distance_ : float
        The limits that were used.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre.
    n_iter_ : int
        The rounds.
    converged_ : bool
        Whether no rule applied any more.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> dclust.ISODATA(expected_clusters=5, max_std=3, random_state=0).fit(X).n_clusters_
    2
    """

    expected_clusters: ClusterCount = 8
    _: KW_ONLY
    min_cluster_size: NonNegative | None = None
    max_std: Positive | None = None
    min_distance: NonNegative | None = None
    max_clusters: ClusterCount | None = None
    max_iter: Count = 50
    init: np.ndarray | None = None
    random_state: Seed = None

    @property
    def _max_clusters(self) -> int:
        return self.max_clusters or 2 * self.expected_clusters

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        model_bytes = min(self._max_clusters, n_rows) * n_features * 8
        sample_bytes = min(MAX_SAMPLE_BYTES, n_rows * (n_features * dtype.itemsize + 32))
        passes = 3 + self.max_iter * (_ON_ALL_ROWS.max_iter + 1)
        return Cost(passes, 12 * model_bytes, 2 * sample_bytes + 12 * model_bytes)

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        n_starting = self.expected_clusters
        if self.init is not None:
            n_starting = len(given_centres(self.init, max(1, len(self.init)), blocks.n_features))
        if n_starting > self._max_clusters:
            raise InputError(
                f"ISODATA would start from {n_starting} clusters, but max_clusters is {self._max_clusters}."
            )
        require_rows(blocks.layout.n_rows, self.expected_clusters)

    def _fit(self, blocks: Blocks) -> Fit[None]:
        rng = generator(self.random_state)
        size = last_sample_size(blocks, self.expected_clusters)
        sample, n_rows = yield from weighted_sample(blocks, size, self.expected_clusters, rng)
        part = sample.thinned(sample_size(blocks, 2 * self.expected_clusters))
        start, fine = self._survey(part, rng)
        min_size = self.min_cluster_size
        if min_size is None:
            min_size = _MIN_SIZE_SHARE * sample.weights.sum() / self.expected_clusters
        max_std, min_distance = map(float, self._limits(part, start, fine))
        rules = Rules(float(min_size), max_std, min_distance, self._max_clusters)
        if self._earlier:
            points, sizes = self._earlier.occupied()
            start = points[np.sort(np.argsort(-sizes, kind="stable")[: self._max_clusters])]
        held = _blocks_of(sample)
        outcome = drive(
            organise(held, self._with_new_groups(start, part, fine), rules, _ON_SAMPLE, self.max_iter)
        )
        found = outcome.clusters.centres
        if self._earlier and (lenient := self._rules_to_stay(sample, held, start, found, rules)):
            rules = lenient
            outcome = yield from organise(blocks, start, rules, staying(_ON_ALL_ROWS), self.max_iter)
        elif len(sample) < n_rows:
            outcome = yield from organise(
                blocks, outcome.clusters.centres, rules, _ON_ALL_ROWS, self.max_iter
            )
        self.min_cluster_size_, self.max_std_ = rules.min_size, rules.max_std
        self.min_distance_ = rules.min_distance

        clusters, self.n_iter_, self.converged_ = outcome
        self.cluster_centers_, self.cluster_std_ = clusters.centres.astype(blocks.dtype), clusters.deviations
        self.n_clusters_, self.inertia_ = len(clusters.centres), clusters.inertia
        self._warn_of_unmet_limits(outcome)

    def _survey(self, sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, Clusters]:
        """The starting centres, and k-means clusters that are up to twice as many as expected."""
        n_expected = min(self.expected_clusters, len(sample))
        n_fine = max(n_expected, min(2 * n_expected, len(sample) // _MIN_ROWS_PER_DEVIATION))
        fine = drive(settle(_blocks_of(sample), search(sample, n_fine, 1, "euclidean", rng), _ON_SAMPLE))
        if self.init is None:
            return merge_closest(fine.centres, fine.sizes, n_fine - n_expected), fine
        return given_centres(self.init, len(self.init), sample.rows.shape[1]), fine

    def _with_new_groups(self, start: np.ndarray, sample: Sample, fine: Clusters) -> np.ndarray:
        """Add to earlier centres those of groups that they lack. A small one would not cause a split."""
        if self._earlier is None:
            return start
        lacking = fine.centres[new_groups(sample, start, fine.centres)]
        return np.concatenate([start, lacking])[: self._max_clusters]

    def _rules_to_stay(
        self, sample: Sample, held: Blocks, earlier: np.ndarray, found: np.ndarray, rules: Rules
    ) -> Rules | None:
        """Return the rules to hold the earlier centres to, or None if those `found` are to replace them."""
        lenient = replace(
            rules,
            min_size=rules.min_size / (_LENIENCE if self.min_cluster_size is None else 1),
            max_std=rules.max_std * (_LENIENCE if self.max_std is None else 1),
            min_distance=rules.min_distance / (_LENIENCE if self.min_distance is None else 1),
        )
        if new_groups(sample, earlier, found).any():
            return None
        # Only a split is judged on the sample, and only if it lasted there. All the rows judge the rest.
        if len(found) > len(earlier):
            clusters = drive(settle(held, earlier, staying(_ON_SAMPLE)))
            is_large = clusters.sizes >= _JUDGED_SHARE * clusters.sizes.mean()
            if clusters.deviations[is_large].max() > lenient.max_std:
                return None
        return lenient if self.max_std else replace(lenient, max_clusters=len(earlier))

    def _limits(self, sample: Sample, start: np.ndarray, fine: Clusters) -> Limits:
        if self.max_std is not None:
            following = _DISTANCE_PER_STD * self.max_std
            return Limits(self.max_std, following if self.min_distance is None else self.min_distance)
        limits = limits_between_groups(fine, self.expected_clusters)
        limits = limits or typical_limits(drive(settle(_blocks_of(sample), start, _ON_SAMPLE)))
        if self.min_distance is None:
            return limits
        return Limits(max(limits.max_std, self.min_distance / _DISTANCE_PER_STD), self.min_distance)

    def _warn_of_unmet_limits(self, outcome: Outcome) -> None:
        n_wide = np.count_nonzero(self.cluster_std_.max(axis=1) > self.max_std_)
        if not outcome.converged:
            message = f"ISODATA was still changing its clusters after max_iter={self.max_iter} rounds."
        elif outcome.clusters.sizes.min() < self.min_cluster_size_:
            message = f"All the rows together are fewer than min_cluster_size={self.min_cluster_size_:g}."
        elif n_wide and self.n_clusters_ == self._max_clusters and self.max_std is not None:
            message = (
                f"ISODATA stopped splitting at max_clusters={self._max_clusters}, with {n_wide} clusters "
                f"wider than max_std={self.max_std}. Raise one or the other."
            )
        else:
            return
        warn(message)


def _blocks_of(sample: Sample) -> Blocks:
    return keep(Blocks.of(sample.rows, sample.weights))
