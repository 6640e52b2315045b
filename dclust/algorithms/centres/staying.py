"""When a fit stays with an earlier model's centres, and when a clear gain makes it leave them.

Overlapping groups have many solutions of nearly equal inertia, and even one of Lloyd's steps relabels
rows. So the earlier centres stay exactly where they are until the data gives a reason to move them.
"""

from typing import NamedTuple

import numpy as np

from dclust.algorithms.centres.assignment import Metric
from dclust.algorithms.centres.lloyd import Stop
from dclust.algorithms.centres.search import Searcher, nearest_points
from dclust.algorithms.centres.warm_start import EarlierCentres
from dclust.engine.sampling import Sample

# Of the inertia. Equally good solutions differ by less.
_CLEAR_GAIN = 0.01
_CLEAR_ERRORS = 2  # the standard errors by which a gain on a sample must exceed that
# A centre follows its members' mean once that is 3% of the cluster's radius away.
_SLACK = 1e-3
# Rows that lie four deviations from their old centre gain twice the deviation of their gains from a
# centre of their own. The halves of one group gain less than once that.
_GROUP_DEVIATIONS = 2
_FEWEST_GROUP_ROWS = 5
# A cluster has gone if a sample holds under this share of the rows expected of it, and those are enough.
_GONE_SHARE, _FEWEST_EXPECTED_ROWS = 0.1, 20


class Start(NamedTuple):
    points: np.ndarray
    stays: bool = False  # whether they are the earlier centres, which `staying` then keeps in place


def staying(stop: Stop) -> Stop:
    """Return the rule under which only the centres that their members have left are moved."""
    return Stop(stop.max_iter, slack=_SLACK)


def search_from(
    earlier: EarlierCentres,
    sample: Sample,
    n_clusters: int,
    n_starts: int,
    metric: Metric,
    rng: np.random.Generator,
) -> Start:
    """Return the first of these that no later one clearly beats.

    They are the earlier centres, Lloyd's iteration and a local search from them, and any further starts.
    """
    searcher, points = Searcher(sample, n_clusters, metric, rng), earlier.points
    found = searcher.improved_from(*earlier)
    if n_starts > 1 and is_clear_gain(searcher.part, found, fresh := searcher.best_of(n_starts - 1)):
        found = fresh
    if len(points) != n_clusters:
        return Start(searcher.grown(found))
    # Every solution but the earlier one flatters the part, so a gain there has yet to be confirmed.
    if not is_clear_gain(searcher.part, points, found):
        return Start(points, stays=True)
    followed, found = searcher.settled(points, sample), searcher.grown(found)
    if is_clear_gain(sample, followed, found):
        return Start(found)
    return Start(followed) if is_clear_gain(sample, points, followed) else Start(points, stays=True)


def is_clear_gain(sample: Sample, old: np.ndarray, new: np.ndarray) -> bool:
    """Whether the new centres have clearly less inertia, or have less and serve a group that had none."""
    befores, afters = (sample.weights * nearest_points(sample, points)[1] for points in (old, new))
    before, after = befores.sum(), afters.sum()
    error = np.sqrt(np.maximum(1 - sample.rates, 0) @ (befores - afters) ** 2)
    # Centres that were fitted to a sample are nearer to it than to the other rows.
    flattery = 2 * len(new) / len(sample) * np.mean(sample.rates < 1)
    if after + _CLEAR_ERRORS * error < (1 - _CLEAR_GAIN - flattery) * before:
        return True
    return bool(after < before and new_groups(sample, old, new).any())


def new_groups(sample: Sample, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return a mask of the new centres whose rows stand apart from every old centre."""
    (_, before), (labels, after) = nearest_points(sample, old), nearest_points(sample, new)
    counts, weights = np.bincount(labels, minlength=len(new)), sample.weights
    totals = np.maximum(np.bincount(labels, weights, len(new)), np.finfo(float).tiny)

    def means(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels, weights * values, len(new)) / totals

    gains = means(before - after)
    deviations = np.sqrt(means((before - after - gains[labels]) ** 2))
    by_chance = 2 * means(after) / np.maximum(counts, 1)
    is_apart = gains > by_chance + _GROUP_DEVIATIONS * deviations
    # Identical rows have no deviation, and gain from rounding alone.
    return (
        is_apart & (counts >= _FEWEST_GROUP_ROWS) & (gains > _CLEAR_GAIN * weights @ before / weights.sum())
    )


def has_lost_a_group(sample: Sample, earlier: EarlierCentres) -> bool:
    """Whether next to none of a uniform sample is nearest to one of the earlier centres."""
    counts = np.bincount(nearest_points(sample, earlier.points)[0], minlength=len(earlier.points))
    expected = len(sample) * earlier.sizes / earlier.sizes.sum()
    return bool(((counts < _GONE_SHARE * expected) & (expected >= _FEWEST_EXPECTED_ROWS)).any())
