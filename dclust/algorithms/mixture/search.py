"""A likely mixture, found on a sample: the best of several starts, bettered by splitting and merging.

The moves are after Ueda, Nakano, Ghahramani and Hinton, "SMEM algorithm for mixture models", 2000. Effort is
counted in iterations and multiply-adds, not seconds, so results do not depend on the machine.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dclust.algorithms.mixture.components import CovarianceType, Mixture, diagonals, n_parameters, per_row
from dclust.algorithms.mixture.em import Estimate, Floor, iterate, iteration_work
from dclust.algorithms.mixture.moves import members, merged, split
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.sampling import Sample
from dclust.errors import InputError

_TOL = 1e-3
_BRIEF_ITERATIONS = 4
_TRIAL_ITERATIONS = 20
# A trial is given up if this many iterations at its present pace would not make it the best.
_HORIZON = 8
# The iterations that all moves may take, and what choosing the splits counts as.
_MAX_BUDGET = 200
_BUDGET_PER_COMPONENT = 20
_SPLIT_ITERATIONS = 3
# The search ends after so many fruitless moves in a row. Where an iteration is dear, it ends after fewer.
_MAX_FAILURES = 12
_FAILURES_WORK = 1.2e7
_SPARE_ROWS = 10
_STRAY_ROWS = 5


def fewest_rows(kind: CovarianceType, n_features: int) -> int:
    """The rows that a component needs before its shape is more than chance."""
    return _SPARE_ROWS + n_features if kind == "full" else _SPARE_ROWS


def chance_gain(mixture: Mixture, n_rows: int) -> float:
    """The mean log-likelihood by which two equally good mixtures may differ when fitted to so many rows."""
    return 2 * n_parameters(mixture.kind, *mixture.means.shape) ** 0.5 / n_rows


class Trial(NamedTuple):
    estimate: Estimate
    score: float
    n_strays: int  # components on next to no rows


@dataclass
class Search:
    """A search for a likelier mixture on a sample.

    Its steps give None for a mixture with a singular covariance, which other trials may well avoid.
    """

    sample: Sample
    blocks: Blocks  # of the sample
    floor: Floor
    rng: np.random.Generator
    spent: int = 0  # iterations

    def best(self, first: Estimate, others: Iterable[Estimate | None]) -> Estimate:
        """The likeliest start, after the moves that made it likelier."""
        if (best := self._settled(first, _TRIAL_ITERATIONS)) is None:
            return first
        for start in others:
            best = self._better(best, start)
        kind, n_rows, (k, d) = first.mixture.kind, len(self.sample), first.mixture.means.shape
        affordable = _FAILURES_WORK // iteration_work(kind, n_rows, k, d)
        # Much of what is gained on a part of the rows is lost again on all of them.
        is_part = (self.sample.rates < 1).any()
        clear_gain = chance_gain(first.mixture, n_rows) * (4 if is_part else 1)
        patience = max(1 if is_part else 3, min(affordable, 2 * k - 2, _MAX_FAILURES))
        failures, budget = 0, self.spent + min(_MAX_BUDGET, _BUDGET_PER_COMPONENT * k)
        while self.spent < budget and failures < patience:
            # One move in three splits several components, and lets merging undo what was useless.
            # The others force one change, which chance has a hand in.
            is_forced, to_beat = failures % 3 > 0, best.score + clear_gain
            count = 1 if is_forced else max(2, k // 4)
            start, parents = self._split(best.estimate.mixture, count, min(failures, 2))
            if wider := self._settled(start, _BRIEF_ITERATIONS):
                if not is_forced and wider.score < to_beat:
                    break  # even with more components there is nothing to gain
                halves = (parents[0], k) if is_forced else None
                best = self._better(best, merged(wider.estimate.mixture, count, halves))
            failures = 0 if best.score > to_beat else failures + 1
        return best.estimate

    def grown(self, estimate: Estimate | None, n_components: int) -> Estimate | None:
        """A start made by splitting until there are so many components."""
        while estimate and (k := len(estimate.mixture.means)) < n_components:
            wider, _ = self._split(estimate.mixture, min(n_components - k, (k + 1) // 2), 0)
            trial = self._settled(wider, _BRIEF_ITERATIONS)
            estimate = trial.estimate if trial else None
        return estimate

    def _better(self, best: Trial, start: Estimate | None) -> Trial:
        """What EM makes of the start, if that is likelier and spends no more components on stray rows."""
        trial = self._settled(start, _TRIAL_ITERATIONS, best.score)
        return trial if trial and trial.score > best.score and trial.n_strays <= best.n_strays else best

    def _split(self, mixture: Mixture, count: int, chance: float) -> tuple[Estimate | None, np.ndarray]:
        k, rows = len(mixture.means), self.sample.rows
        self.spent += _SPLIT_ITERATIONS
        labels = per_row("labels", mixture, mixture.packed(mixture.arithmetic(rows.dtype)), rows)
        own = rows[members(labels, self.sample.weights, k, self.rng)]
        return split(mixture, own, np.exp(chance * self.rng.standard_normal(k)), count, self.rng)

    def _settled(self, estimate: Estimate | None, max_iter: int, to_beat: float = -np.inf) -> Trial | None:
        if estimate is None:
            return None
        bound = -np.inf
        for _ in range(max_iter):
            self.spent += 1
            before = bound
            try:
                estimate, bound = drive(iterate(self.blocks, estimate.mixture, self.floor))
            except InputError:
                return None
            if bound - before < _TOL or bound + _HORIZON * (bound - before) < to_beat:
                break
        mixture = estimate.mixture
        sizes = mixture.weights * len(self.sample)
        is_scant = sizes < fewest_rows(mixture.kind, mixture.means.shape[1])
        return Trial(estimate, bound - _unearned(mixture, is_scant), (sizes < _STRAY_ROWS).sum())


def _unearned(mixture: Mixture, is_scant: np.ndarray) -> float:
    """The log-likelihood that components owe to being tighter than the rest, on too few rows to tell."""
    if mixture.kind == "tied" or not is_scant.any():
        return 0
    tightness = np.log(diagonals(mixture.factors)).sum(axis=1)
    usual = tightness.min() if is_scant.all() else np.median(tightness[~is_scant])
    return mixture.weights[is_scant] @ np.maximum(0, tightness[is_scant] - usual)
