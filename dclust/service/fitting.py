"""Fits a job's steps in order, each to the output of the one before."""

from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
from sklearn.base import clone

from dclust.algorithms.affine import fit_together, n_sharing
from dclust.algorithms.base import Clusterer
from dclust.algorithms.centres import metric_of
from dclust.algorithms.coreset import Pilot
from dclust.data.arrays import rows_output
from dclust.data.table import Table
from dclust.engine.blocks import Blocks
from dclust.engine.builder import client_for
from dclust.engine.context import resources
from dclust.engine.driver import drive
from dclust.engine.mapping import map_rows
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, together
from dclust.service.last_night import LastNight
from dclust.service.model import Model
from dclust.service.monitor import Monitor
from dclust.service.plan import Plan
from dclust.service.projection import fits_whole
from dclust.service.retries import retrying
from dclust.service.steps import PlannedStep

# The fitted attributes that a step's entry in run.json shows, where it has them.
_SHOWN = (
    "n_iter",
    "converged",
    "stop_reason",
    "approximate",
    "n_clusters",
    "n_components",
    "inertia",
    "lower_bound",
)


@dataclass(frozen=True)
class Fitted:
    model: Model
    raw: Blocks  # the input and the rows that were clustered, both kept as far as they fit
    prepared: Blocks
    training: bool  # whether the model was fitted on these rows
    steps: list[dict[str, Any]]  # for run.json
    rivals: list[Any]
    rival_steps: list[dict[str, Any]]
    last_night: LastNight | None = None


def fit_steps(plan: Plan, table: Table, raw: Blocks, previous: Model | None, monitor: Monitor) -> Fitted:
    waiting = [step for step in plan.steps if not isinstance(step.estimator, Clusterer)]
    # Memory that cannot hold all of the input is better spent on the prepared rows.
    if not waiting or fits_whole(raw, resources(client_for(raw))):
        raw = keep(raw)
    model = Model(monitor.run.run_id, [], raw.n_features, table.feature_names, table.dropped_features)
    blocks, entries, pilot = raw, [], None
    while waiting:
        n_together = n_sharing([step.estimator for step in waiting])
        group, waiting = waiting[:n_together], waiting[n_together:]
        draws_pilot = not waiting and plan.steps[-1].shares_first_pass_with(group[-1].estimator)
        fit = partial(_fit_transformers, group, blocks, plan.steps[-1].estimator if draws_pilot else None)
        (fitted, pilot), seconds = monitor.stage(_title(group), fit)
        for step, estimator in zip(group, fitted, strict=True):
            blocks = estimator.transformed(blocks, training=True)
            entries.append(entry(step.use, estimator) | {"seconds": round(seconds / len(group), 4)})
        model.steps.extend(fitted)
    if len(model.steps) == len(plan.steps):
        return Fitted(model, raw, blocks, True, entries, [], [])

    group, blocks = [plan.steps[-1], *plan.rivals], keep(blocks)
    starts, last_night = [step.fresh_start() for step in group], None
    if previous is not None and previous.clusterer is not None:
        whole_run, metric = monitor.run.previous_run, metric_of(group[0].estimator)
        location = monitor.output.folder_of(whole_run).location if whole_run else None
        last_night = retrying(LastNight.of, previous, location, model, metric, table, raw)
    if last_night is not None and group[0].carrying_passes:
        monitor.begin("carry over")
        starts[0] = drive(group[0].warm_start(last_night))
    fits = [step.fitting(start, blocks) for step, start in zip(group, starts, strict=True)]
    if group[0].shares_passes:
        fits[0] = _middle_passes(starts[0], blocks, pilot)
    results, seconds = monitor.stage(_title(group), partial(drive, together(fits)))
    clusterer, *rivals = (estimator for estimator, _ in results)
    own, *others = (entry(step.use, found) | more for step, (found, more) in zip(group, results, strict=True))
    model.steps.append(clusterer)
    entries.append(own | {"seconds": round(seconds, 4)})
    return Fitted(model, raw, blocks, True, entries, rivals, others, last_night)


def entry(use: str, estimator: Any) -> dict[str, Any]:
    found = {name: getattr(estimator, f"{name}_", None) for name in _SHOWN}
    found = {name: value.item() if isinstance(value, np.generic) else value for name, value in found.items()}
    if hasattr(estimator, "explained_variance_ratio_"):
        found["explained_variance"] = float(estimator.explained_variance_ratio_.sum())
    shown = {name: v for name, v in found.items() if isinstance(v, str) or (v is not None and isfinite(v))}
    return {"use": use} | shown


def _title(group: list[PlannedStep]) -> str:
    return "fit " + ", ".join(step.use for step in group)


def _fit_transformers(
    group: list[PlannedStep], blocks: Blocks, kmeans: Any
) -> tuple[list[Any], Pilot | None]:
    """Also the pilot of `kmeans`, if that is given."""
    estimators = [clone(step.estimator) for step in group]
    fits = [fit_together(estimators, blocks), *([kmeans.first_pass(blocks)] if kmeans else [])]
    pilot = drive(together(fits))[-1]
    if pilot is not None:
        drawn = Blocks.of(pilot.sample.rows)
        for estimator in estimators:
            drawn = estimator.transformed(drawn)
        pilot = pilot._replace(sample=replace(pilot.sample, rows=map_rows(drawn, rows_output(drawn))))
    return estimators, pilot


def _middle_passes(kmeans: Any, blocks: Blocks, pilot: Pilot | None) -> Fit[tuple[Any, dict[str, Any]]]:
    return (yield from kmeans.middle_passes(blocks, pilot)), {}
