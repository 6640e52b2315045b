"""Keeping blocks in memory between passes. How many fit is plain arithmetic."""

from dataclasses import replace

from dclust.engine.blocks import Blocks, Kept
from dclust.engine.context import PROCESS_BYTES, Reserve, current
from dclust.engine.execution.graph_builder import Builder, client_for
from dclust.engine.execution.placement import start_shares
from dclust.engine.execution.without_graph import is_small, local_loaders
from dclust.engine.merging import Span
from dclust.engine.resources import Resources, resources
from dclust.engine.threads import on_threads
from dclust.kernels.centres.nearest import CACHE_FEATURE_BYTES, CACHE_ROW_BYTES

# A running task holds stored chunks, their decoded rows, a prepared copy and its output.
WORKING_BLOCKS = 4
# Dask starts to spill at 60% of a worker's limit, and spilling is the worst policy for repeated scans.
_KEPT_SHARE = 0.55
# Dask pauses a worker at this share of its limit. Without a cluster it leaves room for what malloc holds.
_USABLE_SHARE = 0.8


def kept_block_bytes(blocks: Blocks) -> int:
    """Return the memory that one kept block may take, with its cache."""
    cache_bytes = CACHE_ROW_BYTES + CACHE_FEATURE_BYTES * blocks.n_features
    return blocks.block_bytes + blocks.layout.block_rows * cache_bytes


def blocks_that_fit(blocks: Blocks, available: Resources) -> int:
    """Return how many of the blocks can be kept beside the work's own memory."""
    reserve = Reserve() if blocks.in_memory else current().reserve
    working = available.threads_each * max(WORKING_BLOCKS * blocks.block_bytes, reserve.read_bytes)
    usable = _USABLE_SHARE * available.memory_each - working - available.threads_each * reserve.task_bytes
    if client_for(blocks):  # a sample waits on the workers until all of it is drawn
        usable -= (1 - _USABLE_SHARE) * PROCESS_BYTES + reserve.driver_bytes / 2
    else:
        usable -= reserve.driver_bytes
    each = min(_KEPT_SHARE * (available.memory_each - working), usable - reserve.whole_bytes)
    budget = available.n_processes * each - blocks.kept.n_bytes
    return max(0, min(blocks.layout.n_blocks, int(budget // kept_block_bytes(blocks))))


def keep(blocks: Blocks) -> Blocks:
    """Return the same blocks, held in memory as far as they fit. The rest are read again in each pass.

    Answers are the same either way. The memory is freed when the returned object is dropped.
    """
    if blocks.kept.depth == len(blocks.stages):
        return blocks
    if blocks.in_memory and blocks.layout.n_blocks == 1:
        n_blocks = 1
    else:
        n_blocks = blocks_that_fit(blocks, resources(client_for(blocks)))
    if n_blocks == 0 or n_blocks < blocks.kept.n_blocks:
        return blocks
    return keep_leading(blocks, n_blocks, blocks.kept.n_bytes + n_blocks * kept_block_bytes(blocks))


def keep_leading(blocks: Blocks, n_blocks: int, n_bytes: int) -> Blocks:
    """Prepare the first blocks and hold them where the tasks run, until the result is dropped."""
    is_quick = blocks.layout.n_blocks == 1 or is_small(blocks)
    if is_quick and n_blocks == blocks.layout.n_blocks and (loaders := local_loaders(blocks)) is not None:
        each = {Span(index, 1): [block] for index, block in enumerate(on_threads(next, loaders))}
        return replace(blocks, kept=Kept(len(blocks.stages), each, n_bytes))
    builder = Builder(blocks)
    # Spans that an earlier stage keeps are reused whole, so that their blocks are not read again.
    chosen = [span for span in blocks.kept.spans if span.start + span.size <= n_blocks]
    chosen += builder.cut(sum(span.size for span in chosen), n_blocks)
    tasks = builder.visit("read", list, chosen)
    if builder.client:
        held = start_shares(builder, chosen, tasks)
    else:
        held = dict(zip(chosen, builder.compute(tasks), strict=True))
    return replace(blocks, kept=Kept(len(blocks.stages), held, n_bytes, builder.client))
