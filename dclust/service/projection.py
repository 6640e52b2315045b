"""The memory and the passes that a job will take, from shapes alone. What cannot work is refused here."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dclust.algorithms.affine import n_sharing
from dclust.algorithms.base import Clusterer, Cost, Estimator, Transformer
from dclust.data.table import Table
from dclust.engine.blocks import Blocks, Kept
from dclust.engine.builder import client_for
from dclust.engine.context import PROCESS_BYTES, Reserve, Resources, resources, using
from dclust.engine.memory import WORKING_BLOCKS, blocks_that_fit, kept_block_bytes
from dclust.errors import InputError
from dclust.kernels.nearest import CACHE_ROW_BYTES, WIDE_CACHE_FEATURES
from dclust.metrics.scoring import Scoring
from dclust.service.job import Job
from dclust.service.model import Model
from dclust.service.steps import PlannedStep

# As measured. Budgets allow for more, since compiling and further libraries may add to it.
_USUAL_PROCESS_BYTES = 300 * 2**20


@dataclass(frozen=True)
class Phase:
    name: str
    blocks: Blocks  # shaped as its input is, at most
    cost: Cost
    least: Cost  # were the input as narrow as a share of the variance may make it
    reads_input: bool  # and not the prepared rows


@dataclass(frozen=True)
class Projection:
    phases: list[Phase]
    resources: Resources  # with no more threads than memory allows
    reserve: Reserve
    kept_bytes: int
    kept_share: float  # of the rows that the fit iterates over
    peak_bytes: int  # over all processes
    store_reads: float  # at most

    @property
    def passes(self) -> int:
        return sum(phase.cost.passes for phase in self.phases)


def fits_whole(blocks: Blocks, available: Resources) -> bool:
    return blocks_that_fit(blocks, available) == blocks.layout.n_blocks


def project(
    job: Job, table: Table, steps: list[PlannedStep], rivals: list[PlannedStep], saved: Model | None
) -> Projection:
    raw, on_cluster = table.blocks, client_for(table.blocks) is not None
    phases = _fitting_phases(raw, steps, rivals, job.nightly is not None)
    prepared = phases[-1].blocks if phases else raw
    iterates = bool(steps) and isinstance(steps[-1].estimator, Clusterer)
    transforms = len(steps) > iterates
    last = saved.steps[-1] if saved else steps[-1].estimator
    phases += _closing_phases(job, raw, prepared, last)

    def task_bytes(cost: Cost) -> int:
        return (
            WORKING_BLOCKS * raw.block_bytes + max(0, table.chunk_bytes - raw.block_bytes) + cost.task_bytes
        )

    available = resources(client_for(raw))
    for phase in phases:
        _refuse_excess(phase, task_bytes(phase.least), available, on_cluster, table)
    if not on_cluster:
        room = min((available.memory_each - p.least.driver_bytes) // task_bytes(p.least) for p in phases)
        available = replace(available, threads_each=max(1, min(available.threads_each, room)))
    reserve = Reserve(*map(max, zip(*(phase.cost.reserve for phase in phases), strict=True)))
    reserve = reserve._replace(read_bytes=task_bytes(Cost(0)))

    n_blocks = raw.layout.n_blocks
    with using(reserve=reserve):
        holds_raw = transforms and fits_whole(raw, available)
        taken = Kept(n_bytes=holds_raw * n_blocks * kept_block_bytes(raw))
        n_kept = blocks_that_fit(replace(prepared, kept=taken), available) if iterates else 0
    if holds_raw and n_kept < n_blocks:
        n_kept = 0
    kept_bytes = holds_raw * n_blocks * raw.block_bytes + n_kept * _cached_block_bytes(prepared)
    share = 1.0 if holds_raw else n_kept / n_blocks

    busy = min(available.n_threads, n_blocks)
    working = max(_working_bytes(busy * task_bytes(phase.cost), phase.cost) for phase in phases)
    peak_bytes = (available.n_processes + on_cluster) * _USUAL_PROCESS_BYTES + kept_bytes + working
    n_raw = sum(phase.cost.passes for phase in phases if phase.reads_input and transforms)
    n_prepared = sum(phase.cost.passes for phase in phases) - n_raw
    reads = 1.0 if holds_raw else n_raw + share + (1 - share) * n_prepared
    return Projection(phases, available, reserve, kept_bytes, share, peak_bytes, reads)


def _cached_block_bytes(blocks: Blocks) -> int:
    """On wide rows, a block's cache lies between next to nothing and its allowance."""
    if blocks.n_features < WIDE_CACHE_FEATURES:
        return blocks.block_bytes + blocks.layout.block_rows * CACHE_ROW_BYTES
    return (blocks.block_bytes + kept_block_bytes(blocks)) // 2


def _working_bytes(tasks_bytes: int, cost: Cost) -> int:
    """Samples are gathered while tasks run, but copied and searched only between passes."""
    return max(tasks_bytes + cost.driver_bytes // 2, cost.driver_bytes + cost.whole_bytes)


def _fitting_phases(
    blocks: Blocks, steps: list[PlannedStep], rivals: list[PlannedStep], is_nightly: bool
) -> list[Phase]:
    phases, narrowest, waiting, last = [], blocks, list(steps), None
    while waiting:
        n_together = n_sharing([step.estimator for step in waiting])
        group, waiting = waiting[:n_together], waiting[n_together:]
        clusters = isinstance(group[0].estimator, Clusterer)
        group += rivals * clusters
        for step in group:
            _check(step, blocks, narrowest)
        # K-means leaves its last pass to the one that writes, and its first to an affine step before it.
        n_more = -group[0].shares_passes - group[0].shares_first_pass_with(last)
        cost, least = (_side_by_side(group, shape, n_more) for shape in (blocks, narrowest))
        if is_nightly and (n_carrying := group[0].carrying_passes):
            phases.append(
                Phase("carry over", blocks, replace(cost, passes=n_carrying), least, reads_input=True)
            )
            # One more pass may weigh last night's solution against a fresh one. Mixtures fit both at once.
            n_weighing = 0 if hasattr(group[0].estimator, "continuing") else 1
            cost = _side_by_side(group, blocks, n_more + n_weighing)
        phases.append(Phase(", ".join(step.use for step in group), blocks, cost, least, not clusters))
        if isinstance(last := group[-1].estimator, Transformer):
            is_share = isinstance(getattr(last, "n_components", None), float)
            blocks = replace(blocks, n_features=last.n_features_out(blocks.n_features))
            narrowest = replace(
                blocks, n_features=1 if is_share else last.n_features_out(narrowest.n_features)
            )
    return phases


def _check(step: PlannedStep, widest: Blocks, narrowest: Blocks) -> None:
    """Where the width is not yet known, refuse only what fails at both extremes."""
    estimator, errors = step.estimator, []
    has_arrays = any(isinstance(value, list) for value in estimator.get_params(deep=False).values())
    is_open = has_arrays and widest.n_features != narrowest.n_features
    for blocks in {widest.n_features: widest, narrowest.n_features: narrowest}.values():
        try:
            return Estimator.check(estimator, blocks) if is_open else step.check(blocks)
        except InputError as error:
            errors.append(error)
    raise InputError(f"{step}: {errors[-1]}")


def _side_by_side(group: list[PlannedStep], blocks: Blocks, n_more: int) -> Cost:
    """Of fits that share their passes. Whole tasks run together only as far as memory allows.

    `n_more` are the passes that the first takes in a job beyond its own.
    """
    costs = [step.cost(blocks) for step in group]
    return Cost(
        max([costs[0].passes + n_more, *(cost.passes for cost in costs[1:])]),
        sum(cost.task_bytes for cost in costs),
        sum(cost.driver_bytes for cost in costs),
        max(cost.whole_bytes for cost in costs),
    )


def _closing_phases(job: Job, raw: Blocks, prepared: Blocks, last: Any) -> list[Phase]:
    sizes = [getattr(last, name, None) for name in ("n_clusters_", "n_clusters", "n_components")]
    n_clusters = next((size for size in sizes if size), 1) if isinstance(last, Clusterer) else 0
    arrays = job.output.arrays or []
    n_values = len(arrays) + n_clusters * len({"distances", "probabilities"}.intersection(arrays))
    summary_bytes = n_clusters * (raw.n_features + 2 * job.output.exemplars) * np.dtype(float).itemsize
    array_bytes = 2 * raw.layout.block_rows * n_values * raw.dtype.itemsize
    # Ids are matched, or centres found for a clusterer that has none, before anything is written.
    has_centres = hasattr(last, "transform") or hasattr(last, "predict_proba")
    surveys = bool(job.step and n_clusters and (job.nightly or not has_centres))
    costs = {"survey": Cost(1, 4 * summary_bytes)} if surveys else {}
    scoring, n_scored = Scoring(tuple(job.evaluate.metrics or ())), 1 + len(job.compare)
    in_tasks, in_driver, in_one, _ = (n_scored * size for size in scoring.reserve(prepared, n_clusters))
    costs["write"] = Cost(1, array_bytes + 4 * summary_bytes + in_tasks, in_driver)
    if further := scoring.further_passes(raw.layout.n_rows, prepared.n_features) + ("silhouette" in arrays):
        costs["metrics"] = Cost(further, 0, in_driver, in_one)
    reads_input = {"survey": job.nightly is not None, "write": True, "metrics": False}
    return [Phase(name, prepared, cost, cost, reads_input[name]) for name, cost in costs.items()]


def _refuse_excess(
    phase: Phase, task_bytes: int, available: Resources, on_cluster: bool, table: Table
) -> None:
    n_tasks = min(available.threads_each, table.blocks.layout.n_blocks) if on_cluster else 1
    cost = replace(phase.least, driver_bytes=0) if on_cluster else phase.least
    needed = _working_bytes(n_tasks * task_bytes, cost)
    if needed <= available.memory_each:
        return
    if 2 * n_tasks * (task_bytes - cost.task_bytes) > needed:
        largest = format_bytes(max(table.chunk_bytes, table.blocks.block_bytes))
        remedy = f"The input is read {largest} at a time, never less than a chunk. Store it in smaller chunks"
    elif phase.name == "write":
        remedy = "Ask for fewer clusters or output.arrays"
    else:
        remedy = "Ask for fewer clusters or components, or put a pca step before it"
    needs, has = (format_bytes(PROCESS_BYTES + size) for size in (needed, available.memory_each))
    raise InputError(
        f"The job needs {needs} of memory in one process for {phase.name}, but has {has}. "
        f"{remedy}, or allow more memory."
    )
