"""The first stage: pins the input's version, and keeps its rows in memory if that pays."""

from dataclasses import replace
from functools import partial

from dclust.data.storage.retries import retrying
from dclust.data.table.derived.parsing import parse
from dclust.data.table.usable_features import usable_table
from dclust.engine.memory import keep
from dclust.errors import warn
from dclust.service.job.schema import Job
from dclust.service.job.steps import entry_of, use_of
from dclust.service.nightly.new_rows import with_rows_since
from dclust.service.pipeline.budget import fits_whole
from dclust.service.pipeline.stage import Stage, State
from dclust.service.store.model import Model


def read_stage(saved: Model | None, has_transforms: bool) -> Stage:
    return Stage("read", partial(_read, saved, has_transforms))


def _read(saved: Model | None, has_transforms: bool, state: State) -> None:
    run, spec = state.monitor.run, state.job.input
    table = retrying(usable_table if saved is None else saved.matched, state.table)
    state.table = table = retrying(with_rows_since, table, state.monitor.previous_run())
    first, *later = table.blocks.stages
    raw = replace(table.blocks, stages=(replace(first, function=partial(retrying, first.function)), *later))
    if saved is not None:
        _compare_expressions(state.job, saved)
        state.raw, state.prepared, state.model = raw, saved.prepared(raw), saved
        run.steps = [entry_of(use_of(step), step) | {"seconds": 0.0} for step in saved.steps]
        return
    # Memory that cannot hold all of the input is better spent on the prepared rows.
    state.raw = state.prepared = keep(raw) if not has_transforms or fits_whole(raw) else raw
    state.model = Model(
        run.run_id,
        [],
        raw.n_features,
        table.feature_names,
        table.dropped_features,
        feature_mask=table.feature_mask,
        derivation={key: getattr(spec, key) for key in ("derive", "array", "features")}
        if spec.derive
        else {},
    )
    run.steps = []


def _compare_expressions(job: Job, saved: Model) -> None:
    """Warn of arrays that are derived otherwise than for the model, as another sensor's may rightly be."""
    for name, before in saved.derivation.get("derive", {}).items():
        now = job.input.derive.get(name, before)
        if repr(parse(now, name)) != repr(parse(before, name)):  # as text, because NaN differs from itself
            warn(f"derive.{name} is {now!r}, but the model was fitted on {before!r}.")
