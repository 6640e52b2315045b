"""One estimator fitted and scored at several numbers of clusters, in shared passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from dclust.algorithms.base import Cost
from dclust.algorithms.centres.assignment import in_metric, metric_of
from dclust.algorithms.kmeans.kmeans import draft_together, shares_a_sample
from dclust.algorithms.parameters import parameter_types
from dclust.engine.block import Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce, together, withholding
from dclust.engine.sampling import MAX_SAMPLE_BYTES
from dclust.metrics.dispersion import Dispersion, weighted_dispersion_of
from dclust.metrics.scoring import Scores, Scoring

# What the fits that share passes may hold. It is fixed, so that a checkpoint replays under any limit.
_BATCH_BYTES = 2**30
_MAX_COLUMNS = 32


@dataclass(frozen=True)
class Candidate:
    model: Any
    warnings: list[str]  # only the winner's are the user's concern
    rest: Fit[None] | None = None  # the passes that finish a draft, which only the winner is given


def size_parameter(kind: type) -> str:
    return "n_clusters" if "n_clusters" in parameter_types(kind) else "n_components"


def with_k(estimator: Any, k: int) -> Any:
    return clone(estimator).set_params(**{size_parameter(type(estimator)): k})


def fit_candidates(
    estimator: Any, blocks: Blocks, ks: Sequence[int], starts: dict[int, Any] | None = None
) -> Fit[list[Candidate]]:
    models = [starts[k] if starts and k in starts else with_k(estimator, k) for k in ks]
    warnings: dict[Any, list[str]] = {model: [] for model in models}
    if shares_a_sample(estimator):
        rests = yield from draft_together(models, blocks, list(warnings.values()))
        return list(map(Candidate, models, warnings.values(), rests))
    for batch, _ in _batches(models, blocks):
        yield from together(withholding(model.fitting(blocks), warnings[model]) for model in batch)
    return list(map(Candidate, models, warnings.values()))


def fitting_cost(estimator: Any, blocks: Blocks, ks: Sequence[int]) -> Cost:
    models = [with_k(estimator, k) for k in ks]
    if shares_a_sample(estimator):
        costs = [model.cost_on(blocks) for model in models]
        return replace(costs[-1], task_bytes=sum(cost.task_bytes for cost in costs))
    batches = [costs for _, costs in _batches(models, blocks)]
    return Cost(
        sum(max(cost.passes for cost in costs) for costs in batches),
        max(sum(cost.task_bytes for cost in costs) for costs in batches),
        max(sum(cost.driver_bytes for cost in costs) for costs in batches),
        batches[-1][-1].whole_bytes,
    )


def _batches(models: list[Any], blocks: Blocks) -> Iterator[tuple[list[Any], list[Cost]]]:
    batch: list[Any] = []
    costs: list[Cost] = []
    for model in models:
        cost = model.cost_on(blocks)
        if batch and sum(each.driver_bytes + each.task_bytes for each in [*costs, cost]) > _BATCH_BYTES:
            yield batch, costs
            batch, costs = [], []
        batch.append(model)
        costs.append(cost)
    yield batch, costs


def score_candidates(
    models: Sequence[Any], blocks: Blocks, scoring: Scoring
) -> Fit[list[tuple[Scores, Dispersion]]]:
    """Each model's scores, and the dispersion of its clusters, which honours row weights."""
    held_rows = 2 * (scoring.sample_size or 0) if "silhouette" in scoring.names else 0
    step = int(np.clip(MAX_SAMPLE_BYTES // max(1, held_rows * blocks.row_bytes), 1, _MAX_COLUMNS))
    found = []
    for start in range(0, len(models), step):
        labelled, columns = blocks, {f"labels {i}": m for i, m in enumerate(models[start : start + step])}
        for name, model in columns.items():
            labels = Output.of_column("labels", np.min_scalar_type(-model.n_clusters_ - 1))
            labelled = model.labelled(labelled, training=True).with_column(name, labels)
        labelled = in_metric(labelled, metric_of(models[0]))
        found += yield from together(_score(labelled, replace(scoring, column=name)) for name in columns)
    return found


def _score(blocks: Blocks, scoring: Scoring) -> Fit[tuple[Scores, Dispersion]]:
    fits: list[Fit[Any]] = [reduce(blocks, scoring.summarise)]
    if blocks.weighted:
        fits.append(reduce(blocks, partial(weighted_dispersion_of, scoring.column)))
    summary, *weighted = yield from together(fits)
    return (yield from scoring.scores(blocks, summary)), weighted[0] if weighted else summary.clusters
