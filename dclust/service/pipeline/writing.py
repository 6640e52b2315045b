"""The stage that writes the per-row arrays. Its one pass also collects every summary that is wanted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from dclust.algorithms.base import Cost
from dclust.data.output.result_writer import ResultWriter
from dclust.data.storage.retries import retrying
from dclust.data.table.dropped_rows import judge_losses, judge_rows_outside
from dclust.data.table.from_arrays import rows_output
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.context import Reserve
from dclust.engine.driver import drive
from dclust.engine.execution.reducing import in_parts
from dclust.engine.merging import Span, fold, push
from dclust.engine.passes import Fit, Rider, reduce
from dclust.errors import NO_ROWS, InputError
from dclust.metrics.scoring import Scoring
from dclust.service.cluster_totals import count_outliers, exemplars_of, totals_of
from dclust.service.job.schema import Job
from dclust.service.job.steps import entry_of
from dclust.service.pipeline.report_data import report_collectors
from dclust.service.pipeline.stage import Stage, State
from dclust.service.store.manifest import Entry, WriteOnce
from dclust.service.store.model import Model
from dclust.service.store.run_store import RESULT

Collectors = dict[str, Callable[[Block], Any]]


def write_stage(job: Job, raw: Blocks, prepared: Blocks, n_clusters: int) -> Stage:
    arrays, reserve = job.output.arrays or [], metrics_reserve(job, prepared, n_clusters)
    n_values = len(arrays) + n_clusters * len({"distances", "probabilities"}.intersection(arrays))
    array_bytes = 2 * raw.layout.block_rows * n_values * raw.dtype.itemsize
    task_bytes = array_bytes + totals_bytes(job, raw, n_clusters) + reserve.task_bytes
    return Stage("write", _write_result, Cost(1, task_bytes, reserve.driver_bytes), reads_input=True)


def totals_bytes(job: Job, raw: Blocks, n_clusters: int) -> int:
    """Return the memory of the clusters' totals and exemplars in one task, where a few wait to merge."""
    return 4 * n_clusters * (raw.n_features + 2 * job.output.exemplars) * np.dtype(float).itemsize


def metrics_reserve(job: Job, prepared: Blocks, n_clusters: int) -> Reserve:
    """Return the memory that scoring the last step and its rivals takes."""
    each = Scoring(tuple(job.evaluate.metrics or ())).reserve(prepared, n_clusters)
    return Reserve(*((1 + len(job.compare)) * n_bytes for n_bytes in each))


def _write_result(state: State) -> None:
    model, blocks = state.model, state.labelled(state.prepared_with_input(state.raw))
    collectors: Collectors = {"n_rows": len} | report_collectors(state)
    if model.clusterer is not None:
        blocks = blocks.with_column("distance", model.outputs(blocks.dtype)["distance"])
        collectors |= _cluster_collectors(state)
    if state.awaits_closing:
        collectors["closing"] = (closing := Rider(model.steps[-1].closing(blocks), blocks)).summarise
    outputs = _result_outputs(model, blocks, state.job.output.arrays or [])
    ids, put = (
        np.sort(model.cluster_ids) if model.clusterer else None,
        state.monitor.attempt.write_once(RESULT),
    )
    state.writer = retrying(ResultWriter.create, put, state.table, outputs, ids)
    outputs.pop("silhouette", None)  # its values follow the metrics

    state.collected = collected = write_and_collect(state, blocks, outputs, collectors)
    judge_losses(state.table.reader, collected["written"].losses)
    if collected["n_rows"] is None:
        raise InputError(NO_ROWS)
    judge_rows_outside(state.table.reader, collected["written"].n_outside, collected["n_rows"])
    if state.awaits_closing:
        closing.finish(collected["closing"])
        entry = state.monitor.run.steps[-1]
        entry |= entry_of(entry["use"], model.steps[-1])


def _cluster_collectors(state: State) -> Collectors:
    n_clusters, profile = len(state.model.cluster_ids), state.model.profile
    collectors: Collectors = {"totals": partial(totals_of, n_clusters)}
    if state.job.output.exemplars and n_clusters:
        collectors["exemplars"] = partial(exemplars_of, n_clusters, state.job.output.exemplars)
    if profile is not None:
        collectors["n_outliers"] = partial(count_outliers, profile.outlier_distance)
    return collectors | {scoring.column: scoring.summarise for scoring in state.scorings}


def _result_outputs(model: Model, blocks: Blocks, names: Sequence[str]) -> dict[str, Output]:
    """Return the job's `arrays`, as functions of labelled blocks. Clusters come in order of id."""
    outputs = model.outputs(blocks.dtype) | {
        "labels": model.ids_output(),
        "distance": Output.of_column("distance", blocks.dtype),
        "embedding": rows_output(blocks),
        "filled": Output.of_column("filled", np.float32),
        "silhouette": Output.of_column("distance", blocks.dtype),  # only for its dtype
    }
    if absent := [name for name in names if name not in outputs]:
        raise InputError(f"output.arrays: the fit found no cluster, so there are no {absent[0]}.")
    order = np.argsort(model.cluster_ids)
    for name, output in outputs.items():
        if output.width and name != "embedding" and (np.diff(order) < 0).any():
            outputs[name] = replace(output, function=partial(_reordered, output, order))
    return {name: outputs[name] for name in names}


class Written(NamedTuple):
    """What a pass has stored. It is counted apart from the collectors, so that each checks the other."""

    n_missing: int
    n_outside: int  # of the missing rows, those for which a step is not defined
    files: list[tuple[str, Entry]]
    losses: np.ndarray | None  # the sum of `Block.losses`


def write_and_collect(
    state: State, blocks: Blocks, outputs: Mapping[str, Output], collectors: Collectors
) -> dict[str, Any]:
    """Store the outputs, and return each collector's summary, with a `Written` under the name "written".

    A collector gets each block that has rows, and gives a summary as any pass does.
    """
    visit = partial(_write, state.writer, outputs, list(collectors.values()))
    collected = dict(zip([*collectors, "written"], drive(_in_parts(blocks, visit)), strict=True))
    state.monitor.attempt.files.update(collected["written"].files)
    return collected


def _in_parts(blocks: Blocks, visit: Callable[[Block], Any]) -> Fit[Any]:
    """Make one pass as several, so that a checkpoint can hold the part that is done."""
    parts: list[tuple[Span, Any]] = []
    for span, part in in_parts(blocks).items():
        push(parts, span, (yield from reduce(part, visit, include_empty=True)))
    return fold(parts)


def _write(
    writer: ResultWriter,
    outputs: Mapping[str, Output],
    collectors: list[Callable[[Block], Any]],
    block: Block,
) -> tuple[Any, ...]:
    put = replace(cast("WriteOnce", writer.put), files={})
    for name, output in outputs.items():
        replace(writer, put=put).write(block, {name: output(block)})
    written = Written(
        prod(block.region_shape) - len(block), block.n_outside, list(put.files.items()), block.losses
    )
    return *(collect(block) if len(block) else None for collect in collectors), written


def _reordered(output: Output, order: np.ndarray, block: Block) -> np.ndarray:
    return output(block).take(order, axis=1)
