"""Refuses a fit whose model cannot fit in memory, before any row is read."""

from dask.utils import format_bytes

from dclust.algorithms.base import Estimator
from dclust.engine.blocks import Blocks
from dclust.engine.builder import client_for
from dclust.engine.context import resources
from dclust.errors import InputError

# Any machine has this much, and asking the machine takes as long as a small fit.
_SURELY_AVAILABLE = 2**24


def require_memory(estimator: Estimator, blocks: Blocks, what: str, remedy: str) -> None:
    cost = estimator.cost(blocks.layout.n_rows, blocks.n_features, blocks.dtype)
    if cost.driver_bytes + cost.whole_bytes + cost.task_bytes < _SURELY_AVAILABLE:
        return
    available = resources(client_for(blocks))
    n_tasks = min(available.threads_each, blocks.layout.n_blocks)
    needed = cost.driver_bytes + cost.whole_bytes + n_tasks * cost.task_bytes
    if needed > available.memory_each:
        raise InputError(
            f"{type(estimator).__name__}: {what} would need {format_bytes(needed)} of memory in one process, "
            f"and {format_bytes(available.memory_each)} is available. {remedy}"
        )
