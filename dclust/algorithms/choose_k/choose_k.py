"""Choosing the number of clusters: fit every candidate, score each on all rows, and read the curve."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Integral
from typing import Any, get_args

import numpy as np
from sklearn.base import clone

from dclust.algorithms.base import Clusterer, Cost
from dclust.algorithms.centres.assignment import metric_of
from dclust.algorithms.centres.staying import has_lost_a_group, new_groups
from dclust.algorithms.centres.warm_start import EarlierCentres
from dclust.algorithms.choose_k.beyond_range import Side, side_beyond
from dclust.algorithms.choose_k.candidates import fitting_cost, size_parameter, with_k
from dclust.algorithms.choose_k.curves import Criterion, Curve, trace_curve
from dclust.algorithms.parameters import generator
from dclust.data.table.dropped_rows import judging_losses
from dclust.engine.blocks import Blocks
from dclust.engine.context import using
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, together
from dclust.engine.sampling import Sample, draw_sample, largest_sample
from dclust.errors import InputError, warn
from dclust.kernels.rows.norms import has_direction, unit_rows

CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
MAX_CANDIDATES = 1000

_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 10_000, 50
# Each of the sample and the gap's references may take two passes of its own, and scoring takes one.
_FURTHER_PASSES = 5


@dataclass(frozen=True)
class Choice:
    """What `choose_k` found: the best number of clusters, its fitted model, and every candidate's score."""

    best_k: int
    best_estimator: Any  # fitted
    criterion: Criterion
    # Plain data, a row for each k: `k`, `score` (None where it is undefined), `inertia`, and for the gap
    # and the silhouette `standard_error`.
    table: list[dict[str, Any]] = field(repr=False)
    beyond: Side | None = None  # the side of the range on which a better k may lie
    passed_over: int | None = None  # the criterion's own pick, where an earlier k was kept in its place


@dataclass(frozen=True)
class Incumbent:
    """An earlier model's number of clusters, which stays unless another is clearly better."""

    k: int
    centres: EarlierCentres
    starts: dict[int, Any]  # unfitted models that go on from the earlier one, by their k


def choose_k(
    estimator: Any,
    X: Any,
    k: Iterable[int] = range(1, 21),
    criterion: Criterion = "gap",
    *,
    sample_weight: Any = None,
) -> Choice:
    """Fit copies of a clusterer with each number of clusters, and pick one.

    It warns, and sets `beyond`, if the best number may lie outside those given.

    Parameters
    ----------
    estimator : dclust clusterer
        One with `n_clusters` or `n_components`. It stays unfitted, and its `random_state` seeds everything.
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    k : iterable of int, default=range(1, 21)
        The numbers of clusters to try.
    criterion : {"gap", "elbow", "silhouette", "calinski_harabasz", "bic"}, default="gap"
        How to pick. "bic" is for mixtures. Only the gap and BIC can tell that there are no clusters.
    sample_weight : array-like of shape (n_rows,), optional
        Each row's weight. A row of weight 2 counts as two copies of it.

    Returns
    -------
    Choice
        `best_k` is the number picked, and `best_estimator` the model fitted with it. `table` has a dict for
        each k, with its `score` and `inertia`. `beyond` is "above", "below" or None.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> choice = dclust.choose_k(dclust.KMeans(random_state=0), X, k=range(1, 5))
    >>> choice.best_k, choice.best_estimator.cluster_centers_.shape
    (2, (2, 2))
    """
    ks = _checked(estimator, k, criterion)
    reader = clone(estimator)
    blocks = reader._training_table(X, sample_weight).blocks
    check_choice(estimator, blocks, ks, criterion)
    cost = choice_cost(estimator, blocks, ks, criterion)
    with using(reserve=cost.reserve):
        blocks = keep(blocks)
        choice = drive(judging_losses(choosing(estimator, blocks, ks, criterion), blocks))
    vars(choice.best_estimator).update({name: v for name, v in vars(reader).items() if name.endswith("_")})
    choice.best_estimator._label_training_rows(blocks)
    return choice


def check_choice(estimator: Any, blocks: Blocks, ks: Iterable[int], criterion: Criterion) -> list[int]:
    """Refuse whatever can be refused without reading data, and return the candidates in order."""
    ks = _checked(estimator, ks, criterion)
    for k in (ks[0], ks[-1]):
        with_k(estimator, k).check(blocks)
    return ks


def choice_cost(estimator: Any, blocks: Blocks, ks: Iterable[int], criterion: Criterion) -> Cost:
    cost = fitting_cost(estimator, blocks, _checked(estimator, ks, criterion))
    likelihood_passes = 1 if criterion == "bic" else 0
    return replace(cost, passes=cost.passes + _FURTHER_PASSES + likelihood_passes)


def choosing(
    estimator: Any,
    blocks: Blocks,
    ks: Iterable[int],
    criterion: Criterion,
    incumbent: Incumbent | None = None,
) -> Fit[Choice]:
    """`choose_k` as passes. The estimator is left unfitted, and the best has no per-row attributes."""
    ks = check_choice(estimator, blocks, ks, criterion)
    rng = generator(getattr(clone(estimator), "random_state", 0))
    # The estimator draws from this same stream, so its first numbers would tie our samples to its own.
    rng, own_rng = rng.spawn(2)
    size = min(max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * ks[-1]), largest_sample(blocks) // 4 + 1)
    curve, (sample, n_rows) = yield from together(
        [
            trace_curve(estimator, blocks, ks, criterion, rng, incumbent.starts if incumbent else None),
            draw_sample(blocks, size, int(own_rng.integers(2**62))),
        ]
    )
    picked = curve.best()
    best_k, tried = picked or ks[0], f"{ks[0]} to {ks[-1]}"
    if picked is None:
        warn(f"The {criterion} criterion is undefined at every k from {tried}, so {best_k} was taken.")
    beyond = side_beyond(estimator, curve, best_k, sample, n_rows, own_rng)
    if picked and incumbent and _stays(incumbent, curve, picked, sample):
        best_k = incumbent.k

    best = curve.candidates[best_k]
    for message in best.warnings:
        warn(message)
    if beyond:
        warn(
            f"The best k may lie {beyond} the range {tried}, in which the {criterion} criterion "
            f"gave {best_k}. Try {'larger' if beyond == 'above' else 'smaller'} k too."
        )
    if best.rest is not None:
        yield from best.rest
    return Choice(best_k, best.model, criterion, curve.table(), beyond, None if picked == best_k else picked)


def _stays(incumbent: Incumbent, curve: Curve, picked: int, sample: Sample) -> bool:
    """Whether the earlier k stays. A small group that has come or gone hardly moves a score, but counts."""
    if (
        incumbent.k not in curve.scores
        or picked == incumbent.k
        or curve.is_clearly_better(picked, incumbent.k)
    ):
        return False
    earlier, means = incumbent.centres.occupied(), curve.means[picked]
    if not len(earlier.points):
        return True
    if metric_of(curve.candidates[picked].model) == "cosine":
        sample = sample.take(np.flatnonzero(has_direction(sample.rows)))
        sample, means = replace(sample, rows=unit_rows(sample.rows)), unit_rows(means)
    if picked < incumbent.k:
        return not has_lost_a_group(sample, earlier)
    return not new_groups(sample, earlier.points, means).any()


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
    if criterion == "bic" and "log_density" not in estimator.arrays:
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
