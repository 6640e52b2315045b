"""Good starting centres, found on a sample so that few full passes are left to do.

Greedy k-means++ seeds a part of the sample. Local search then splits the worst clusters and merges the
closest, keeping what improves (after Fritzke, "Breathing k-means", 2020). Lloyd's iteration follows on
growing parts. Effort is counted in multiply-adds, not seconds, so results do not depend on the machine.
"""

import numpy as np

from dclust.algorithms.centres.assignment import Metric
from dclust.algorithms.centres.coreset import MIN_ROWS, ROWS_PER_CENTRE, sample_size
from dclust.algorithms.centres.lloyd import Solution, Stop, lloyd
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.sampling import GROWTH, Sample
from dclust.kernels.centres.merge_closest import merge_closest
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.centres.seeding import plus_plus
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.rows.norms import unit_rows

# A sample's centres are about 1 / (rows per centre) of the inertia from those of all the rows.
LAST_ROWS_PER_CENTRE = 16_000
# Local search gets as many iterations as cover all the rows this many times, up to a limit.
_SEARCH_PASSES = 40
_MAX_SEARCH_ITERATIONS = 200
_SETUP_ITERATIONS = 2
# With fewer, comparing the centres costs more than assigning the rows.
_MIN_SEARCH_ROWS_PER_CENTRE = 16
_CHEAP_MERGING_WORK = 2e7
_SEEDING_WORK = 2e9
_PROJECTED_FEATURES = 96
_MIN_PARALLEL_WORK = 2e8
_FAR_ROWS = 32


def last_sample_size(blocks: Blocks, n_clusters: int) -> int:
    grown = min(sample_size(blocks, n_clusters, LAST_ROWS_PER_CENTRE), blocks.layout.n_rows // GROWTH)
    return max(grown, sample_size(blocks, n_clusters))


def search(
    sample: Sample, n_clusters: int, n_starts: int, metric: Metric, rng: np.random.Generator
) -> np.ndarray:
    """Return the centres of the best of `n_starts` searches."""
    searcher = Searcher(sample, n_clusters, metric, rng)
    return searcher.grown(searcher.best_of(n_starts))


class Searcher:
    """The steps of a search. All but `grown` and `settled` work on `part` of the sample."""

    def __init__(self, sample: Sample, n_clusters: int, metric: Metric, rng: np.random.Generator) -> None:
        self.sample, self.n_clusters, self.metric, self.rng = sample, n_clusters, metric, rng
        self.part = part = sample.thinned(max(MIN_ROWS, ROWS_PER_CENTRE * n_clusters))
        self._blocks = _as_blocks(part, n_clusters)
        rows_per_part = np.sum(1 / np.minimum(part.rates, 1)) / len(part)
        self._budget = min(_MAX_SEARCH_ITERATIONS, _SEARCH_PASSES * rows_per_part)
        merging_work = n_clusters**2 * part.rows.shape[1]
        if len(part) < _MIN_SEARCH_ROWS_PER_CENTRE * n_clusters and merging_work > _CHEAP_MERGING_WORK:
            self._budget = 0

    def best_of(self, n_starts: int) -> np.ndarray:
        return self.improved(*(quick_seeds(self.part, self.n_clusters, self.rng) for _ in range(n_starts)))

    def improved(self, *starts: np.ndarray) -> np.ndarray:
        """Return the best centres that local search reaches from any of the starts."""
        found = [_breathe(self._blocks, points, self._budget, self.metric, self.rng) for points in starts]
        return min(found, key=lambda solution: solution.inertia).centres.points

    def improved_from(self, points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Search from any number of earlier centres, one of which may first go to the rows served worst.

        Splitting the clusters with the most inertia would miss a small, distant group.
        """
        starts = [self._resized(points, sizes, self.n_clusters)]
        if self.n_clusters > 1:
            others = self._resized(points, sizes, self.n_clusters - 1)
            starts.append(np.vstack([others, _worst_served(self.part, points, self.rng)]))
        settled = [_settle(self._blocks, start, Stop(15, gain=1e-4), self.metric) for start in starts]
        return self.improved(min(settled, key=lambda solution: solution.inertia).centres.points)

    def _resized(self, points: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
        if len(points) > count:
            return merge_closest(points, sizes, len(points) - count)
        while len(points) < count:
            points = _split(
                _settle(self._blocks, points, Stop(4), self.metric), count - len(points), self.rng
            )
        return points

    def grown(self, points: np.ndarray) -> np.ndarray:
        """Let the centres settle on ever larger parts, up to the whole sample."""
        for larger in self.sample.growing_from(len(self.part)):
            points = self.settled(points, larger)
        return points

    def settled(self, points: np.ndarray, rows: Sample) -> np.ndarray:
        stop = Stop(30, gain=max(2e-5, 0.1 * self.n_clusters / len(rows)))
        return _settle(_as_blocks(rows, self.n_clusters), points, stop, self.metric).centres.points


def quick_seeds(sample: Sample, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++ at a bounded cost: on fewer rows, and if that is not enough on a random projection."""
    n_features = sample.rows.shape[1]
    affordable = int(_SEEDING_WORK / (n_clusters * min(n_features, _PROJECTED_FEATURES)))
    part = sample.thinned(max(8 * n_clusters, min(affordable, max(2048, 64 * n_clusters))))
    rows = part.rows
    if n_features > _PROJECTED_FEATURES and len(rows) * n_clusters * n_features > _SEEDING_WORK:
        rows = (rows - rows[0]) @ rng.standard_normal((n_features, _PROJECTED_FEATURES), rows.dtype)
    return part.rows[plus_plus(rows, part.weights, n_clusters, rng)]


def nearest_points(sample: Sample, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest point, and its squared distance to it."""
    centres = Centres(points, sample.rows.dtype)
    labels = centres.labels(sample.rows)
    return labels, distances_to(sample.rows, centres.points, labels).astype(np.float64)


def _worst_served(sample: Sample, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a row that would gain much as a further centre, for rows that lie far from all the points."""
    squared, weights = nearest_points(sample, points)[1], sample.weights
    if not squared.any():
        return sample.rows[0]
    # Beyond the mean distance only: halving an ordinary cluster is the local search's work.
    excess = np.maximum(squared - weights @ squared / weights.sum(), 0) + 1e-9 * squared
    rows = sample.rows[rng.choice(len(sample), _FAR_ROWS, p=weights * excess / (weights @ excess))]
    gains = np.clip(squared[:, None] - squared_distances(sample.rows, rows), 0, excess[:, None])
    return rows[np.argmax(weights @ gains)]


def _as_blocks(sample: Sample, n_clusters: int) -> Blocks:
    work = len(sample) * (sample.rows.shape[1] + 8) * (n_clusters + 32)
    return keep(Blocks.of(sample.rows, sample.weights, whole=work < _MIN_PARALLEL_WORK))


def _settle(blocks: Blocks, points: np.ndarray, stop: Stop, metric: Metric) -> Solution:
    points = unit_rows(points) if metric == "cosine" else points
    return drive(lloyd(blocks, Centres(points, blocks.dtype), stop, metric))


def _breathe(
    blocks: Blocks, points: np.ndarray, budget: float, metric: Metric, rng: np.random.Generator
) -> Solution:
    n_clusters = len(points)
    stop = Stop(8, gain=2e-3 / np.sqrt(n_clusters))
    best = _settle(blocks, points, stop._replace(max_iter=15), metric)
    depth = min(max(2, n_clusters // 8), n_clusters - 1, blocks.layout.n_rows - n_clusters)
    while budget > 0 and depth > 0 and best.inertia > 0:
        wider = _settle(blocks, _split(best, depth, rng), stop, metric)
        trial = _settle(
            blocks, merge_closest(wider.centres.points, wider.members.weights, depth), stop, metric
        )
        budget -= wider.n_iter + trial.n_iter + 2 * _SETUP_ITERATIONS
        if trial.inertia > best.inertia * (1 - stop.gain):
            depth //= 2
        best = min(best, trial, key=lambda solution: solution.inertia)
    return best


def _split(solution: Solution, count: int, rng: np.random.Generator) -> np.ndarray:
    """Add a centre beside each of those with the most inertia."""
    points, members = solution.centres.points, solution.members
    worst = np.argsort(-members.scatter, kind="stable")[:count]
    spreads = np.sqrt(members.scatter[worst] / np.maximum(members.weights[worst], 1e-300) / points.shape[1])
    return np.concatenate(
        [points, points[worst] + 0.01 * spreads[:, None] * rng.standard_normal(points[worst].shape)]
    )
