"""The stages that fit a job's steps in order, each to the output of the one before."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from dclust.algorithms.base import Cost, Estimator
from dclust.algorithms.centres.assignment import metric_of
from dclust.algorithms.preprocessing.affine import Affine, fit_together, n_sharing
from dclust.data.storage.retries import retrying
from dclust.data.table.dropped_rows import refusing_early
from dclust.data.table.from_arrays import rows_output
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.mapping import map_rows
from dclust.engine.memory import keep
from dclust.engine.passes import together, until_closing
from dclust.errors import InputError
from dclust.service.job.steps import PlannedStep, entry_of
from dclust.service.nightly.last_night import LastNight
from dclust.service.pipeline.stage import Stage, State
from dclust.service.store.model import model_at


class Shape(NamedTuple):
    """The rows that a step will get. After a share of the variance, their width is known only to a range."""

    widest: Blocks
    narrowest: Blocks

    def after(self, transformer: Any) -> Self:
        is_share = isinstance(transformer.get_params().get("n_components"), float)
        widest, narrowest = (transformer.n_features_out(blocks.n_features) for blocks in self)
        widths = widest, 1 if is_share else narrowest
        return type(self)(
            *(replace(transformer.handed_on(self.widest), n_features=width) for width in widths)
        )


def fit_stages(
    transforms: list[PlannedStep], clusterers: list[PlannedStep], raw: Blocks, continues: bool
) -> tuple[list[Stage], Blocks]:
    """Return the stages that fit the transforms and then the clusterers, and the prepared rows' shape.

    The first clusterer is the job's last step, and the others are compared with it.
    """
    stages, shape, pilot_for = [], Shape(raw, raw), None
    while transforms:
        n_together = n_sharing([step.estimator for step in transforms])
        group, transforms = transforms[:n_together], transforms[n_together:]
        # An affine map leaves out no row, so a sample of its input is one of its output.
        is_before_clusterer = clusterers and not transforms and isinstance(group[-1].estimator, Affine)
        has_pass = any(step.cost(shape.widest).passes for step in group)
        pilot_for = clusterers[0] if is_before_clusterer and has_pass and clusterers[0].pilot_passes else None
        stages.append(_fit_stage(partial(_fit_transforms, group, pilot_for), group, shape, reads_input=True))
        shape = shape.after(group[-1].estimator)
    if not clusterers:
        return stages, shape.widest

    carrying_passes = clusterers[0].carrying_passes if continues else 0
    spared_passes = clusterers[0].closing_passes + (pilot_for.pilot_passes if pilot_for else 0)
    weighing_passes = clusterers[0].estimator.weighing_passes if continues else 0
    fit = _fit_stage(partial(_fit_clusterers, clusterers), clusterers, shape, weighing_passes - spared_passes)
    if continues:
        carry_over = partial(_carry_over, clusterers[0])
        stages.append(
            Stage("carry over", carry_over, replace(fit.cost, passes=carrying_passes), True, fit.least_cost)
        )
    return [*stages, fit], shape.widest


def _fit_stage(
    run: Any, group: list[PlannedStep], shape: Shape, extra_passes: int = 0, reads_input: bool = False
) -> Stage:
    """Check and cost fits that share their passes. The first takes `extra_passes` more than alone."""
    for step in group:
        _check(step, shape)
    cost, least = (_side_by_side([step.cost(blocks) for step in group], extra_passes) for blocks in shape)
    return Stage("fit " + ", ".join(step.use for step in group), run, cost, reads_input, least)


def _check(step: PlannedStep, shape: Shape) -> None:
    """Refuse a step that cannot work. Where the width is open, that is one which fails at both extremes."""
    estimator, errors = step.estimator, []
    has_arrays = any(isinstance(value, list) for value in estimator.get_params(deep=False).values())
    by_width = {blocks.n_features: blocks for blocks in shape}
    for blocks in by_width.values():
        try:
            return (
                Estimator.check(estimator, blocks) if has_arrays and len(by_width) > 1 else step.check(blocks)
            )
        except InputError as error:
            errors.append(error)
    raise InputError(f"{step}: {errors[-1]}")


def _side_by_side(costs: list[Cost], extra_passes: int) -> Cost:
    """Add up fits that advance together. Whole tasks run together only as far as memory allows."""
    return Cost(
        max([costs[0].passes + extra_passes, *(cost.passes for cost in costs[1:])]),
        sum(cost.task_bytes for cost in costs),
        sum(cost.driver_bytes for cost in costs),
        max(cost.whole_bytes for cost in costs),
    )


def _fit_transforms(group: list[PlannedStep], pilot_for: PlannedStep | None, state: State) -> None:
    blocks = state.prepared

    def fit() -> tuple[list[Any], Any]:
        estimators = [step.fresh_start() for step in group]
        riders = [pilot_for.estimator.pilot(blocks)] if pilot_for else []
        _, *pilot = drive(
            refusing_early(together([fit_together(estimators, blocks), *riders]), blocks, state.table.reader)
        )
        return estimators, _transformed(pilot[0], estimators) if pilot and pilot[0] else None

    (fitted, pilot), seconds = state.monitor.checkpointed(fit)
    for step, estimator in zip(group, fitted, strict=True):
        state.prepared = estimator.transformed(state.prepared, training=True)
        state.model.steps.append(estimator)
        state.monitor.run.steps.append(
            entry_of(step.use, estimator) | {"seconds": round(seconds / len(group), 4)}
        )
    state.prepared = replace(state.prepared, pilot=pilot)


def _transformed(pilot: Any, estimators: list[Any]) -> Any:
    drawn = Blocks.of(pilot.sample.rows)
    for estimator in estimators:
        drawn = estimator.transformed(drawn)
    return pilot._replace(sample=replace(pilot.sample, rows=map_rows(drawn, rows_output(drawn))))


def _carry_over(step: PlannedStep, state: State) -> None:
    """Find last night's clusters among tonight's rows, and make the fit's start from them."""
    run, output = state.monitor.run, state.monitor.output
    previous = retrying(model_at, output.folder_of(run.model_run).location) if run.model_run else None
    if previous is None or previous.clusterer is None:
        return
    result = output.folder_of(run.previous_run).location if run.previous_run else None
    tonight = state.model, metric_of(step.estimator), state.table, state.raw
    state.previous, state.last_night = previous, retrying(LastNight.of, previous, result, *tonight)
    if state.last_night is not None and step.carrying_passes:
        state.warm_start = drive(step.warm_start(state.last_night))


def _fit_clusterers(group: list[PlannedStep], state: State) -> None:
    run, blocks = state.monitor.run, keep(state.prepared)

    def fit() -> list[Any]:
        start = state.warm_start or group[0].fresh_start()
        main = group[0].fitting(start, blocks)
        if group[0].closing_passes:
            main = until_closing(main, (start, {}))
        fits = together([main, *(step.fitting(step.fresh_start(), blocks) for step in group[1:])])
        return drive(refusing_early(fits, blocks, state.table.reader))

    results, seconds = state.monitor.checkpointed(fit)
    clusterer, *state.rivals = (estimator for estimator, _ in results)
    own, *state.rival_steps = (
        entry_of(step.use, found) | more for step, (found, more) in zip(group, results, strict=True)
    )
    run.steps.append(own | {"seconds": round(seconds, 4)})
    ids = np.arange(clusterer.n_clusters_, dtype=np.int32) + np.int32(run.first_cluster_id)
    state.model = replace(state.model, steps=[*state.model.steps, clusterer], cluster_ids=ids)
    state.prepared, state.awaits_closing = blocks, bool(group[0].closing_passes)
