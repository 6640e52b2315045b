"""What a run computes, from the first pass to a complete result. `runner.py` has all that surrounds it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dclust.data.losses import judge_losses
from dclust.data.table import Table
from dclust.data.usable import usable_table
from dclust.data.writing import ResultWriter
from dclust.engine.block import Block, Output
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import together
from dclust.errors import NO_ROWS, InputError
from dclust.metrics.scoring import Scores, Scoring
from dclust.service.drift import drift
from dclust.service.fitting import Fitted, entry, fit_steps
from dclust.service.labelling import result_outputs, rival_column, with_input, with_labels, write_and_collect
from dclust.service.model import Model
from dclust.service.monitor import Monitor
from dclust.service.naming import name_clusters
from dclust.service.new_rows import with_rows_since
from dclust.service.outcome import Outcome, check_totals, describe
from dclust.service.output import MODEL, RESULT
from dclust.service.plan import Plan
from dclust.service.retries import retrying
from dclust.service.sketching import report_collectors
from dclust.service.steps import use_of
from dclust.service.totals import Totals, count_outliers, exemplars_of, members_of, totals_of


def carry_out(plan: Plan, previous: Model | None, monitor: Monitor) -> Outcome:
    """Write the result and the model, and fill in the record. `previous` is last night's model."""
    run, saved = monitor.run, plan.saved_model
    monitor.begin("read")
    table = retrying(usable_table if saved is None else saved.matched, plan.table)
    if run.previous_run is not None:
        table = retrying(with_rows_since, table, monitor.output.read(run.previous_run))
    first, *later = table.blocks.stages
    raw = replace(table.blocks, stages=(replace(first, function=partial(retrying, first.function)), *later))
    if saved is None:
        fitted, matching = name_clusters(fit_steps(plan, table, raw, previous, monitor), previous, monitor)
    else:
        steps = [entry(use_of(step), step) | {"seconds": 0.0} for step in saved.steps]
        fitted, matching = Fitted(saved, raw, saved.prepared(raw), False, steps, [], []), None
    run.steps = fitted.steps

    outcome = _write_result(plan, table, fitted, monitor)
    model = outcome.fitted.model
    model.save(monitor.attempt.write_once(MODEL))
    retrying(table.check_unchanged)
    describe(outcome, monitor)
    check_totals(outcome, monitor)
    if previous is not None and matching is not None:
        run.drift = drift(model, previous, matching)
    return outcome


def _write_result(plan: Plan, table: Table, fitted: Fitted, monitor: Monitor) -> Outcome:
    model = fitted.model
    blocks = with_labels(with_input(fitted.raw, fitted), fitted)
    collectors: dict[str, Any] = {"n_rows": len} | report_collectors(plan, table, fitted)
    scorings = _scorings(plan, fitted)
    if model.clusterer is not None:
        blocks = blocks.with_column("distance", model.outputs(blocks.dtype)["distance"])
        collectors |= _cluster_collectors(plan, fitted)
        collectors |= {scoring.column: scoring.summarise for scoring in scorings}
    outputs = result_outputs(model, blocks, plan.arrays)
    order = np.argsort(model.cluster_ids)
    ids = model.cluster_ids[order] if model.clusterer else None

    monitor.begin("write")
    writer = retrying(ResultWriter.create, monitor.attempt.write_once(RESULT), table, outputs, ids)
    outputs.pop("silhouette", None)
    collected = drive(write_and_collect(blocks, writer, outputs, collectors))
    monitor.attempt.files.update(collected["written"].files)
    judge_losses(table.reader, collected["written"].losses)
    if collected["n_rows"] is None:
        raise InputError(NO_ROWS)
    if "members" in collected:
        model.steps[-1].conclude(collected["members"])
        fitted.steps[-1]["inertia"] = model.steps[-1].inertia_
    scores = _score(plan, fitted, scorings, collected, writer, monitor)

    monitor.begin("save")
    if model.clusterer is None:
        retrying(writer.finish, table)
        return Outcome(table, fitted, collected, scores)
    totals: Totals = collected["totals"]
    exemplars = collected["exemplars"].positions[order] if "exemplars" in collected else None
    retrying(writer.finish, table, totals.sizes[order], totals.inputs.values[order], exemplars)
    if fitted.training:
        fitted = replace(fitted, model=replace(model, profile=totals.profile()))
    return Outcome(table, fitted, collected, scores)


def _cluster_collectors(plan: Plan, fitted: Fitted) -> dict[str, Any]:
    n_clusters, profile = len(fitted.model.cluster_ids), fitted.model.profile
    collectors: dict[str, Any] = {"totals": partial(totals_of, n_clusters)}
    if plan.job.output.exemplars and n_clusters:
        collectors["exemplars"] = partial(exemplars_of, n_clusters, plan.job.output.exemplars)
    if plan.steps and plan.steps[-1].shares_passes:
        collectors["members"] = partial(
            members_of, fitted.model.steps[-1].cluster_centers_, fitted.model.metric
        )
    if profile is not None:
        collectors["n_outliers"] = partial(count_outliers, profile.outlier_distance)
    return collectors


def _scorings(plan: Plan, fitted: Fitted) -> list[Scoring]:
    columns = ["labels", *map(rival_column, range(len(fitted.rivals)))] if plan.metrics else []
    return [Scoring(tuple(plan.metrics), column, fitted.model.metric, plan.job.seed) for column in columns]


def _score(
    plan: Plan,
    fitted: Fitted,
    scorings: list[Scoring],
    collected: dict[str, Any],
    writer: ResultWriter,
    monitor: Monitor,
) -> list[Scores]:
    if not scorings:
        return []
    monitor.begin("metrics")
    blocks = with_labels(fitted.prepared, fitted)
    if scorings[0].further_passes(collected["n_rows"], blocks.n_features) > 1:
        blocks = keep(blocks)
    scores = drive(together(scoring.scores(blocks, collected[scoring.column]) for scoring in scorings))
    if "silhouette" in plan.arrays:
        silhouette = scores[0].silhouette
        undefined = Output(_undefined, blocks.dtype)
        outputs = {"silhouette": silhouette.per_row if silhouette else undefined}
        monitor.attempt.files.update(drive(write_and_collect(blocks, writer, outputs, {}))["written"].files)
    return scores


def _undefined(block: Block) -> np.ndarray:
    return np.full(len(block), np.nan)
