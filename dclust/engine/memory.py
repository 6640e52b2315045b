"""How much stays in memory between passes, in plain arithmetic."""

from dclust.engine.blocks import Blocks
from dclust.engine.builder import client_for
from dclust.engine.context import PROCESS_BYTES, Reserve, Resources, current, resources
from dclust.engine.graphs import keep_leading
from dclust.kernels.nearest import CACHE_FEATURE_BYTES, CACHE_ROW_BYTES

# A running task holds stored chunks, their decoded rows, a prepared copy and its output.
WORKING_BLOCKS = 4
# Dask starts to spill at 60% of a worker's limit, and spilling is the worst policy for repeated scans.
_KEPT_SHARE = 0.55
# Dask pauses a worker at this share of its limit. Without a cluster it leaves room for what malloc holds.
_USABLE_SHARE = 0.8


def kept_block_bytes(blocks: Blocks) -> int:
    cache_bytes = CACHE_ROW_BYTES + CACHE_FEATURE_BYTES * blocks.n_features
    return blocks.block_bytes + blocks.layout.block_rows * cache_bytes


def blocks_that_fit(blocks: Blocks, available: Resources) -> int:
    reserve = Reserve() if blocks.in_memory else current().reserve
    working = available.threads_each * max(WORKING_BLOCKS * blocks.block_bytes, reserve.read_bytes)
    usable = _USABLE_SHARE * available.memory_each - working - available.threads_each * reserve.task_bytes
    usable -= (1 - _USABLE_SHARE) * PROCESS_BYTES if client_for(blocks) else reserve.driver_bytes
    each = min(_KEPT_SHARE * (available.memory_each - working), usable - reserve.whole_bytes)
    budget = available.n_processes * each - blocks.kept.n_bytes
    return max(0, min(blocks.layout.n_blocks, int(budget // kept_block_bytes(blocks))))


def keep(blocks: Blocks) -> Blocks:
    """The same blocks, held in memory as far as they fit. The rest are read again each pass.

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
