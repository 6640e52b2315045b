"""What a fit would take, and whether that is too much. It is known before any row is read."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from dask.utils import format_bytes

from dclust.algorithms.base import Estimator
from dclust.engine.blocks import Blocks
from dclust.engine.execution.graph_builder import client_for
from dclust.engine.resources import Resources, resources
from dclust.errors import InputError

MAX_HOURS = 2
# Any machine has this much, and asking the machine takes as long as a small fit.
_SURELY_AVAILABLE = 2**24


@dataclass(frozen=True)
class Demand:
    """The memory and the time that a fit would take. Times are rough, and for one recent core."""

    n_bytes: float
    serial_seconds: float = 0
    threaded_seconds: float = 0

    def excess(self, available: Resources) -> str:
        """Say in words what is beyond the limits. The text is empty when nothing is."""
        hours = (self.serial_seconds + self.threaded_seconds / available.threads_each) / 3600
        needs = []
        if self.n_bytes > available.memory_each:
            free = format_bytes(available.memory_each)
            needs.append(f"{format_bytes(int(self.n_bytes))} of memory in one process ({free} is available)")
        if hours > MAX_HOURS:
            needs.append(f"about {ceil(hours):,} hours (the limit is {MAX_HOURS})")
        return " and ".join(needs)


def most_rows(demand: Callable[[int], Demand], below: int, available: Resources) -> int:
    """A number of rows that is within the limits, where one more is not."""
    return bisect_left(range(1, below), True, key=lambda n_rows: bool(demand(n_rows).excess(available)))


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
