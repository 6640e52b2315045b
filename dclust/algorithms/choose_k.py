"""Choosing the number of clusters: fit every candidate, score each on all rows, and read the curve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
from sklearn.base import clone

from dclust.algorithms.base import Clusterer, Cost
from dclust.algorithms.centres import in_metric, metric_of
from dclust.algorithms.k_candidates import (
    fit_candidates,
    fitting_cost,
    score_candidates,
    size_parameter,
    with_k,
)
from dclust.algorithms.k_rules import best_gap, elbows, gaps, uniform_references, with_neighbours
from dclust.algorithms.parameters import generator
from dclust.data.losses import judging_losses
from dclust.engine.blocks import Blocks
from dclust.engine.context import using
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, together
from dclust.engine.sampling import draw_sample, largest_sample
from dclust.errors import InputError, warn
from dclust.metrics.dispersion import Dispersion
from dclust.metrics.scoring import Scoring

Criterion = Literal["gap", "elbow", "silhouette", "calinski_harabasz", "bic"]
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
MAX_CANDIDATES = 1000

_SILHOUETTE_ROWS = 10_000
_REFERENCE_ROWS = 2000
_REFERENCE_ROWS_PER_CLUSTER = 50
_REFERENCES = 10
# Enough when the references are much smaller than the data, whose own inertia then has next to no noise.
_FEW_REFERENCES = 4


@dataclass(frozen=True)
class Choice:
    best_k: int
    best_estimator: Any  # fitted
    criterion: Criterion
    # Plain data, a row for each k: `k`, `score` (None where it is undefined), `inertia`, and for the gap
    # and the silhouette `standard_error`.
    table: list[dict[str, Any]] = field(repr=False)


def choose_k(
    estimator: Any,
    X: Any,
    k: Iterable[int] = range(1, 21),
    criterion: Criterion = "gap",
    *,
    sample_weight: Any = None,
) -> Choice:
    """Fit copies of a dclust clusterer with each `k` as `n_clusters` or `n_components`, and pick one.

    `criterion` is "gap", "elbow", "silhouette", "calinski_harabasz" or, for mixtures, "bic". Only the
    gap and BIC can tell that there are no clusters. The estimator's `random_state` seeds everything.
    """
    ks = _checked(estimator, k, criterion)
    reader = clone(estimator)
    blocks = reader._training_table(X, sample_weight).blocks
    check_choice(estimator, blocks, ks, criterion)
    cost = choice_cost(estimator, ks, criterion, blocks.layout.n_rows, blocks.n_features, blocks.dtype)
    with using(reserve=cost.reserve):
        blocks = keep(blocks)
        choice = drive(judging_losses(choosing(estimator, blocks, ks, criterion), blocks))
    vars(choice.best_estimator).update({name: v for name, v in vars(reader).items() if name.endswith("_")})
    choice.best_estimator._label_training_rows(blocks)
    return choice


def check_choice(estimator: Any, blocks: Blocks, ks: Iterable[int], criterion: Criterion) -> None:
    """Refuse whatever can be refused without reading data."""
    ks = _checked(estimator, ks, criterion)
    for k in (ks[0], ks[-1]):
        with_k(estimator, k).check(blocks)


def choice_cost(
    estimator: Any, ks: Iterable[int], criterion: Criterion, n_rows: int, n_features: int, dtype: np.dtype
) -> Cost:
    cost = fitting_cost(estimator, _checked(estimator, ks, criterion), n_rows, n_features, dtype)
    return replace(cost, passes=cost.passes + 1 + (criterion == "bic"))


def choosing(estimator: Any, blocks: Blocks, ks: Iterable[int], criterion: Criterion) -> Fit[Choice]:
    """`choose_k` as passes. The estimator is left unfitted, and the best has no per-row attributes."""
    ks = _checked(estimator, ks, criterion)
    check_choice(estimator, blocks, ks, criterion)
    rng = generator(getattr(clone(estimator), "random_state", 0))
    # The estimator draws from this same stream, so its first numbers would tie our samples to its own.
    rng = rng.spawn(1)[0]
    fitted_ks = ks
    if criterion == "elbow":
        fitted_ks = [k for k in with_neighbours(ks, blocks.layout.n_rows) if k > 1 or k in ks]

    fits: list[Fit[Any]] = [fit_candidates(estimator, blocks, fitted_ks)]
    if criterion == "gap":
        fits.append(_reference_inertias(estimator, blocks, ks, rng))
    candidates, *references = yield from together(fits)
    models = [candidate.model for candidate in candidates]
    names = ("inertia", criterion) if criterion in ("silhouette", "calinski_harabasz") else ("inertia",)
    seed = int(rng.integers(2**62))
    scoring = Scoring(names, distance=metric_of(estimator), seed=seed, sample_size=_SILHOUETTE_ROWS)
    scores, dispersions = zip(*(yield from score_candidates(models, blocks, scoring)), strict=True)
    inertias = {k: each.inertia() for k, each in zip(fitted_ks, dispersions, strict=True)}

    errors: Any = None
    if criterion == "gap":
        weight = dispersions[0].sizes.sum()
        observed = np.array([inertias[k] for k in ks]) / weight
        curve, errors = gaps(observed, references[0], _total(dispersions[0]) / weight)
        best_k, values, errors = best_gap(ks, curve, errors), curve.tolist(), errors.tolist()
    else:
        if criterion == "elbow":
            total = _total(dispersions[0])
            values = list(map(elbows({1: total} | inertias, total).get, ks))
        elif criterion == "bic":
            values = yield from together(model.information(blocks, "bic") for model in models)
        else:
            values = [each.values.get(criterion) for each in scores]
        if criterion == "silhouette":
            errors = [each.silhouette and each.silhouette.standard_error for each in scores]
        # Calinski-Harabasz is infinite for a perfect fit, which by scikit-learn's convention scores 1.
        perfect = [k for k in ks if k > 1 and inertias[k] == 0 and criterion == "calinski_harabasz"]
        best_k = perfect[0] if perfect else _best(ks, values, criterion)

    best = candidates[fitted_ks.index(best_k)]
    for message in best.warnings:
        warn(message)
    if best.rest is not None:
        yield from best.rest
    table = [{"k": k, "score": value, "inertia": inertias[k]} for k, value in zip(ks, values, strict=True)]
    for row, error in zip(table, errors or (), strict=False):
        row["standard_error"] = error
    return Choice(best_k, best.model, criterion, table)


def _checked(estimator: Any, k: Any, criterion: Any) -> list[int]:
    kind = type(estimator)
    if not isinstance(estimator, Clusterer) or size_parameter(kind) not in estimator.get_params():
        raise InputError(
            "Choosing k needs a dclust clusterer with n_clusters or n_components, such as dclust.KMeans(); "
            f"got {kind.__module__}.{kind.__name__}."
        )
    if estimator.__sklearn_tags__().input_tags.pairwise:
        raise InputError("Choosing k needs rows of features, but the input is precomputed.")
    if criterion not in CRITERIA:
        raise InputError(f"criterion must be one of {', '.join(CRITERIA)}; got {criterion!r:.80}.")
    if criterion == "bic" and not hasattr(estimator, "information"):
        raise InputError(
            f"'bic' needs a likelihood, which {kind.__name__} lacks; use GaussianMixture or 'gap'."
        )
    ks = list(islice(k, MAX_CANDIDATES + 1)) if isinstance(k, Iterable) else []
    if not ks or not all(isinstance(n, Integral) and not isinstance(n, bool) and int(n) >= 1 for n in ks):
        raise InputError(f"k must hold integers, each at least 1, such as range(2, 21); got {k!r:.80}.")
    if len(ks) > MAX_CANDIDATES:
        raise InputError(
            f"k has more than {MAX_CANDIDATES:,} candidates; narrow the range or give it a step."
        )
    return sorted(set(map(int, ks)))


def _total(clusters: Dispersion) -> float:
    return clusters.inertia() + clusters.between()


def _best(ks: Sequence[int], values: Sequence[float | None], criterion: Criterion) -> int:
    sign = 1 if criterion in ("elbow", "bic") else -1
    ranked = [(sign * value, k) for k, value in zip(ks, values, strict=True) if value is not None]
    if ranked:
        return min(ranked)[1]
    warn(f"The {criterion} criterion is undefined at every k from {ks[0]} to {ks[-1]}, so {ks[0]} was taken.")
    return ks[0]


def _reference_inertias(
    estimator: Any, blocks: Blocks, ks: Sequence[int], rng: np.random.Generator
) -> Fit[np.ndarray]:
    """Per row, by reference and k: what the estimator makes of rows that have no clusters."""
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
