"""A criterion's score at each number of clusters, and what can be read from those scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import Any, Literal

import numpy as np

from dclust.algorithms.centres.assignment import in_metric, metric_of
from dclust.algorithms.choose_k.candidates import Candidate, fit_candidates, score_candidates
from dclust.algorithms.choose_k.rules import best_gap, elbows, gaps, uniform_references, with_neighbours
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, together
from dclust.engine.sampling import draw_sample, largest_sample
from dclust.metrics.scoring import Scoring

Criterion = Literal["gap", "elbow", "silhouette", "calinski_harabasz", "bic"]

_SILHOUETTE_ROWS = 10_000
_REFERENCE_ROWS = 2000
_REFERENCE_ROWS_PER_CLUSTER = 50
_REFERENCES = 10
# Enough when the references are much smaller than the data, whose own inertia then has next to no noise.
_FEW_REFERENCES = 4

# By how much one score must beat another to be clearly better. Equally good fits of one k differ by less.
_CLEAR_ERRORS = 3
_CLEAR_GAP = 0.03
_CLEAR_SILHOUETTE = 0.02
_CLEAR_VARIANCE_RATIO = 1.03
_CLEAR_ELBOW_RATIO = 2
_CLEAR_BIC, _CLEAR_BIC_PER_ROW = 10, 0.02


@dataclass(frozen=True)
class Curve:
    criterion: Criterion | Literal["aic"]
    candidates: dict[int, Candidate]
    scores: dict[int, float | None]  # by rising k; None where the criterion is undefined
    errors: dict[int, float | None]  # empty if the criterion has none
    inertias: dict[int, float]
    means: dict[int, np.ndarray]  # of each candidate's clusters
    weight: float  # of all the rows

    def best(self) -> int | None:
        """Return the k that the criterion picks, or None if it is undefined at every k."""
        ks = list(self.scores)
        if self.criterion == "gap":
            return best_gap(ks, *(np.array([each[k] for k in ks]) for each in (self.scores, self.errors)))
        # Calinski-Harabasz is infinite for a perfect fit, which by scikit-learn's convention scores 1.
        perfect = [k for k in ks if k > 1 and self.inertias[k] == 0]
        if perfect and self.criterion == "calinski_harabasz":
            return perfect[0]
        return max((k for k in ks if self.scores[k] is not None), key=self.merit, default=None)

    def merit(self, k: int) -> float:
        """Return the score, signed so that higher is better."""
        score = self.scores[k]
        return -np.inf if score is None else -score if self.criterion in ("elbow", "bic", "aic") else score

    def is_clearly_better(self, k: int, other: int) -> bool:
        ours, theirs = self.scores[k], self.scores[other]
        if ours is None or theirs is None or not (self.inertias[k] and self.inertias[other]):
            return ours is not None and k != other and k == self.best()
        noise = _CLEAR_ERRORS * hypot(self.errors.get(k) or 0, self.errors.get(other) or 0)
        match self.criterion:
            case "gap":
                return ours > theirs + max(noise, _CLEAR_GAP)
            case "silhouette":
                return ours > theirs + max(noise, _CLEAR_SILHOUETTE)
            case "calinski_harabasz":
                return ours > _CLEAR_VARIANCE_RATIO * theirs
            case "elbow":
                return _CLEAR_ELBOW_RATIO * ours < theirs
        return ours < theirs - max(_CLEAR_BIC, _CLEAR_BIC_PER_ROW * self.weight)

    def table(self) -> list[dict[str, Any]]:
        rows = [{"k": k, "score": score, "inertia": self.inertias[k]} for k, score in self.scores.items()]
        for row, error in zip(rows, self.errors.values(), strict=False):
            row["standard_error"] = error
        return rows


def trace_curve(
    estimator: Any,
    blocks: Blocks,
    ks: Sequence[int],
    criterion: Criterion | Literal["aic"],
    rng: np.random.Generator,
    starts: dict[int, Any] | None = None,
) -> Fit[Curve]:
    """Fit and score every k. `starts` holds the unfitted models of those that do not start afresh."""
    fitted_ks = ks
    if criterion == "elbow":
        fitted_ks = [k for k in with_neighbours(ks, blocks.layout.n_rows) if k > 1 or k in ks]

    fits: list[Fit[Any]] = [fit_candidates(estimator, blocks, fitted_ks, starts)]
    if criterion == "gap":
        fits.append(_reference_inertias(estimator, blocks, ks, rng))
    candidates, *references = yield from together(fits)
    models = [candidate.model for candidate in candidates]
    names = ("inertia", criterion) if criterion in ("silhouette", "calinski_harabasz") else ("inertia",)
    seed = int(rng.integers(2**62))
    scoring = Scoring(names, distance=metric_of(estimator), seed=seed, sample_size=_SILHOUETTE_ROWS)
    scores, dispersions = zip(*(yield from score_candidates(models, blocks, scoring)), strict=True)
    inertias = {k: each.inertia() for k, each in zip(fitted_ks, dispersions, strict=True)}
    weight, total = float(dispersions[0].sizes.sum()), dispersions[0].inertia() + dispersions[0].between()

    errors = []
    if criterion == "gap":
        observed = np.array([inertias[k] for k in ks]) / weight
        values, errors = (each.tolist() for each in gaps(observed, references[0], total / weight))
    elif criterion == "elbow":
        values = list(map(elbows({1: total} | inertias, total).get, ks))
    elif criterion in ("bic", "aic"):
        values = yield from together(model.information(blocks, criterion) for model in models)
    else:
        values = [each.values.get(criterion) for each in scores]
    if criterion == "silhouette":
        errors = [each.silhouette and each.silhouette.standard_error for each in scores]
    return Curve(
        criterion,
        dict(zip(fitted_ks, candidates, strict=True)),
        dict(zip(ks, values, strict=True)),
        dict(zip(ks, errors, strict=False)),
        inertias,
        {k: each.means for k, each in zip(fitted_ks, dispersions, strict=True)},
        weight,
    )


def _reference_inertias(
    estimator: Any, blocks: Blocks, ks: Sequence[int], rng: np.random.Generator
) -> Fit[np.ndarray]:
    """Return the inertia per row, by reference and k, that the estimator finds in rows without clusters."""
    size = max(_REFERENCE_ROWS, _REFERENCE_ROWS_PER_CLUSTER * ks[-1])
    size = max(min(size, largest_sample(blocks) // _REFERENCES), 2 * ks[-1] + 100)
    metric = metric_of(estimator)
    sample, n_rows = yield from draw_sample(in_metric(blocks, metric), size, int(rng.integers(2**62)))
    count = _REFERENCES if n_rows < 10 * size else _FEW_REFERENCES
    inertias = []
    for rows in uniform_references(sample.rows, count, rng):
        reference = keep(Blocks.of(rows, whole=True))
        models = [candidate.model for candidate in drive(fit_candidates(estimator, reference, ks))]
        scored = drive(score_candidates(models, reference, Scoring(("inertia",))))
        inertias.append([clusters.inertia() / len(rows) for _, clusters in scored])
    return np.array(inertias)
