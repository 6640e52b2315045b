"""Where EM starts: from a mixture that samples have brought close, but for the parts that the user gives."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from dclust.algorithms.centres.lloyd import Stop, lloyd
from dclust.algorithms.centres.search import quick_seeds, search
from dclust.algorithms.mixture.components import CovarianceType
from dclust.algorithms.mixture.em import (
    Estimate,
    Floor,
    Run,
    Statistics,
    add_members,
    em,
    iteration_work,
    maximisation,
    no_statistics,
    require,
)
from dclust.algorithms.mixture.given_parts import Given
from dclust.algorithms.mixture.search import Search, fewest_rows
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, reduce
from dclust.engine.sampling import GROWTH, Sample, largest_sample
from dclust.engine.threads import blas_threads
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.centres.seeding import plus_plus
from dclust.metrics.labels import rows_by_code

StartMethod = Literal["kmeans", "k-means++", "random", "random_from_data"]

_MIN_ROWS = 8192
_ROWS_PER_COMPONENT = 500
_ROWS_PER_FEATURE = 30  # for each covariance matrix
_MAX_GROWTH = 16
# Iterations on the growing samples save passes over all rows, so they go on to a finer tolerance.
_SAMPLE_TOL = 0.1
_MIN_PARALLEL_WORK = 2e7


def _first_size(kind: CovarianceType, k: int, d: int) -> int:
    """The rows from which the covariances can be told apart from chance."""
    n_matrices = {"full": k, "tied": 1}.get(kind, 0)
    return max(_MIN_ROWS, _ROWS_PER_COMPONENT * k, _ROWS_PER_FEATURE * d * n_matrices)


def largest_start(kind: CovarianceType, k: int, d: int) -> int:
    """The most rows that a start samples."""
    return _MAX_GROWTH * _first_size(kind, k, d)


def sample_size(kind: CovarianceType, k: int, blocks: Blocks) -> int:
    first = _first_size(kind, k, blocks.n_features)
    size = max(first, min(_MAX_GROWTH * first, blocks.layout.n_rows // GROWTH))
    return max(4 * k, min(size, largest_sample(blocks)))


@dataclass(frozen=True)
class Starter:
    kind: CovarianceType
    n_components: int
    method: StartMethod
    given: Given
    floor: Floor
    rng: np.random.Generator

    def first_size(self, n_features: int) -> int:
        return _first_size(self.kind, self.n_components, n_features)

    def start(self, blocks: Blocks, sample: Sample, is_first: bool) -> Fit[Estimate]:
        """Assign the rows of `blocks` outright to centres found on the sample, or at random. One pass."""
        if self.method == "random" and self.given.means is None:
            centres = np.tile(np.average(sample.rows, 0, sample.weights), (self.n_components, 1))
            summarise = partial(_shared_at_random, self.kind, centres, int(self.rng.integers(2**62)))
        else:
            nearest = Centres(self._centres(sample, is_first), blocks.dtype)
            centres, summarise = nearest.points, partial(_assigned, self.kind, nearest)
        statistics = yield from reduce(blocks, summarise)
        found = maximisation(self.kind, statistics, centres.astype(np.float64), self.floor)
        mixture, collapsed = require(found, statistics, self.floor)
        return Estimate(replace(mixture, **self.given.fields()), collapsed)

    def _centres(self, sample: Sample, is_first: bool) -> np.ndarray:
        k, rng = self.n_components, self.rng
        if self.given.means is not None:
            return self.given.means
        part = sample.thinned(max(_MIN_ROWS, _ROWS_PER_COMPONENT * k))
        if self.method == "random_from_data":
            return part.rows[rng.choice(len(part), k, False, part.weights / part.weights.sum())]
        # K-means nearly always ends in the same place, so further starts need bare seeds to differ.
        if self.method == "kmeans" and is_first:
            return search(part, k, 1, "euclidean", rng)
        return part.rows[plus_plus(part.rows, part.weights, k, rng)]

    def _searched(self, start: Estimate, sample: Sample) -> Estimate:
        """The best that a search makes of this start and of two that owe nothing to the features' units."""
        k, d = self.n_components, sample.rows.shape[1]
        part = sample.thinned(self.first_size(d))
        # With fewer rows, a likelier mixture would only fit their accidents better.
        if k == 1 or len(part) < k * fewest_rows(self.kind, d):
            return start
        search = Search(part, self.as_blocks(part), self.floor, self.rng)
        standardized = self._of_groups(part, _standardized_labels(part, k, self.rng), k)
        grown = search.grown(self._of_groups(part, np.zeros(len(part), int), 1), k)
        return search.best(start, [standardized, grown])

    def _of_groups(self, part: Sample, labels: np.ndarray, n_groups: int) -> Estimate | None:
        centres = part.rows[(labels == np.arange(n_groups)[:, None]).argmax(axis=1)].astype(np.float64)
        statistics = _grouped(self.kind, centres, part.rows, part.weights, labels)
        return maximisation(self.kind, statistics, centres, self.floor)

    def as_blocks(self, sample: Sample) -> Blocks:
        n_rows, n_features = sample.rows.shape
        work = iteration_work(self.kind, n_rows, self.n_components, n_features)
        weights = None if (sample.weights == 1).all() else sample.weights
        return keep(Blocks.of(sample.rows, weights, whole=work < _MIN_PARALLEL_WORK))

    def best_run(self, blocks: Blocks, sample: Sample, n_starts: int, tol: float, max_iter: int) -> Fit[Run]:
        best = None
        for _ in range(n_starts):
            start = yield from self.start(blocks, sample, is_first=best is None)
            if max_iter and self.method == "kmeans" and all(part is None for part in self.given):
                # BLAS sums in another order on more threads, and a search would magnify the difference.
                with blas_threads(1):
                    start = self._searched(start, sample)
            run = yield from em(blocks, start, self.floor, tol, max_iter)
            if best is None or run.lower_bound > best.lower_bound:
                best = run
        assert best is not None
        return best

    def close_on(self, sample: Sample, n_starts: int, tol: float, max_iter: int) -> Estimate:
        """The best of the starts on a small part of the sample, refined on parts that grow."""
        part = sample.thinned(self.first_size(sample.rows.shape[1]))
        run = drive(self.best_run(self.as_blocks(part), part, n_starts, tol, max_iter))
        for larger in sample.growing_from(len(part)):
            run = drive(em(self.as_blocks(larger), run.estimate, self.floor, _SAMPLE_TOL * tol, max_iter))
        return run.estimate


def _assigned(kind: CovarianceType, nearest: Centres, block: Block) -> Statistics:
    centres = nearest.points.astype(np.float64)
    return _grouped(kind, centres, block.rows, block.weights_or_ones(), nearest.labels(block.rows))


def _grouped(
    kind: CovarianceType, centres: np.ndarray, rows: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> Statistics:
    groups = rows_by_code(labels, len(centres))
    statistics = no_statistics(kind, *centres.shape)
    add_members(statistics, centres, ((rows.take(group, axis=0), weights[group]) for group in groups))
    return statistics


def _standardized_labels(part: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    """The labels of a quick k-means, once every feature has the same variance."""
    shares = (part.weights / part.weights.sum())[:, None]
    rows = part.rows - (shares * part.rows).sum(axis=0)
    deviations = np.sqrt((shares * rows**2).sum(axis=0))
    rows = (rows / np.where(deviations > 0, deviations, 1)).astype(part.rows.dtype)
    seeds = Centres(quick_seeds(replace(part, rows=rows), k, rng), rows.dtype)
    solution = drive(lloyd(Blocks.of(rows, part.weights, whole=True), seeds, Stop(4), "euclidean"))
    return solution.centres.labels(rows)


def _shared_at_random(kind: CovarianceType, centres: np.ndarray, seed: int, block: Block) -> Statistics:
    shares = np.random.default_rng([seed, block.index or 0]).random((len(centres), len(block)))
    shares *= (1 if block.weights is None else block.weights) / shares.sum(axis=0)
    statistics = no_statistics(kind, *centres.shape)
    add_members(statistics, centres, ((block.rows, share) for share in shares))
    return statistics
