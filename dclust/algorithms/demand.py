"""What a task that holds all its rows would take, and whether that is too much."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from dask.utils import format_bytes

from dclust.engine.context import Resources

MAX_HOURS = 2


@dataclass(frozen=True)
class Demand:
    """Times are rough, and for one recent core."""

    n_bytes: float
    serial_seconds: float = 0
    threaded_seconds: float = 0

    def excess(self, available: Resources) -> str:
        """In words, what is beyond the limits. Empty when nothing is."""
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
