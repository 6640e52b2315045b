"""The memory and the passes that a job will take, from shapes alone. What cannot work is refused here."""

from dataclasses import dataclass, replace

from dask.utils import format_bytes

from dclust.algorithms.base import Cost
from dclust.data.table.table import Table
from dclust.engine.blocks import Blocks, Kept
from dclust.engine.context import PROCESS_BYTES, Reserve, using
from dclust.engine.execution.graph_builder import client_for
from dclust.engine.memory import WORKING_BLOCKS, blocks_that_fit, kept_block_bytes
from dclust.engine.resources import Resources, resources
from dclust.errors import InputError
from dclust.kernels.centres.nearest import CACHE_ROW_BYTES, WIDE_CACHE_FEATURES
from dclust.service.pipeline.stage import Stage

# As measured. Budgets allow for more, since compiling and further libraries may add to it.
_USUAL_PROCESS_BYTES = 300 * 2**20


@dataclass(frozen=True)
class Budget:
    resources: Resources  # with no more threads than memory allows
    reserve: Reserve
    kept_bytes: int
    kept_share: float  # of the rows that the fit iterates over
    peak_bytes: int  # over all processes
    passes: int  # at most
    store_reads: float  # at most


def fits_whole(blocks: Blocks, available: Resources | None = None) -> bool:
    return blocks_that_fit(blocks, available or resources(client_for(blocks))) == blocks.layout.n_blocks


def budget_of(
    stages: list[Stage], table: Table, prepared: Blocks, transforms: bool, iterates: bool
) -> Budget:
    """Add up the stages of a job, which may fit `transforms`, and a clusterer that `iterates`."""
    raw, on_cluster = table.blocks, client_for(table.blocks) is not None

    def task_bytes(cost: Cost) -> int:
        reading = max(0, table.chunk_bytes - raw.block_bytes) + table.source_bytes
        return WORKING_BLOCKS * raw.block_bytes + reading + cost.task_bytes

    available = resources(client_for(raw))
    for stage in filter(lambda stage: stage.cost.passes, stages):
        _refuse_excess(stage, task_bytes(stage.least_cost), available, on_cluster, table)
    if not on_cluster:
        room = min(
            (available.memory_each - stage.least_cost.driver_bytes) // task_bytes(stage.least_cost)
            for stage in stages
        )
        available = replace(available, threads_each=max(1, min(available.threads_each, room)))
    reserve = Reserve(*map(max, zip(*(stage.cost.reserve for stage in stages), strict=True)))
    reserve = reserve._replace(read_bytes=task_bytes(Cost(0)))

    n_blocks = raw.layout.n_blocks
    with using(reserve=reserve):
        holds_raw = transforms and fits_whole(raw, available)
        n_raw_kept = n_blocks if holds_raw else 0
        taken = Kept(n_bytes=n_raw_kept * kept_block_bytes(raw))
        n_kept = blocks_that_fit(replace(prepared, kept=taken), available) if iterates else 0
    if holds_raw and n_kept < n_blocks:
        n_kept = 0
    kept_bytes = n_raw_kept * raw.block_bytes + n_kept * _cached_block_bytes(prepared)
    share = 1.0 if holds_raw else n_kept / n_blocks

    busy = min(available.n_threads, n_blocks)
    working = max(_working_bytes(busy * task_bytes(stage.cost), stage.cost) for stage in stages)
    n_drivers = 1 if on_cluster else 0
    peak_bytes = (available.n_processes + n_drivers) * _USUAL_PROCESS_BYTES + kept_bytes + working
    n_raw = sum(stage.cost.passes for stage in stages if stage.reads_input and transforms)
    passes = sum(stage.cost.passes for stage in stages)
    reads = 1.0 if holds_raw else n_raw + share + (1 - share) * (passes - n_raw)
    return Budget(available, reserve, kept_bytes, share, peak_bytes, passes, reads)


def _cached_block_bytes(blocks: Blocks) -> int:
    """Estimate a kept block's bytes. On wide rows its cache lies between nothing and its allowance."""
    if blocks.n_features < WIDE_CACHE_FEATURES:
        return blocks.block_bytes + blocks.layout.block_rows * CACHE_ROW_BYTES
    return (blocks.block_bytes + kept_block_bytes(blocks)) // 2


def _working_bytes(tasks_bytes: int, cost: Cost) -> int:
    """Return a stage's peak bytes. Samples are gathered while tasks run, but searched between passes."""
    return max(tasks_bytes + cost.driver_bytes // 2, cost.driver_bytes + cost.whole_bytes)


def _refuse_excess(
    stage: Stage, task_bytes: int, available: Resources, on_cluster: bool, table: Table
) -> None:
    n_tasks = min(available.threads_each, table.blocks.layout.n_blocks) if on_cluster else 1
    cost = replace(stage.least_cost, driver_bytes=0) if on_cluster else stage.least_cost
    needed = _working_bytes(n_tasks * task_bytes, cost)
    if needed <= available.memory_each:
        return
    if 2 * n_tasks * (task_bytes - cost.task_bytes) > needed:
        largest = format_bytes(max(table.chunk_bytes, table.blocks.block_bytes))
        remedy = f"The input is read {largest} at a time, never less than a chunk. Store it in smaller chunks"
    elif stage.name == "write":
        remedy = "Ask for fewer clusters or output.arrays"
    else:
        remedy = "Ask for fewer clusters or components, or put a pca step before it"
    needs, has = (format_bytes(PROCESS_BYTES + size) for size in (needed, available.memory_each))
    raise InputError(
        f"The job needs {needs} of memory in one process for {stage.title}, but has {has}. "
        f"{remedy}, or allow more memory."
    )
