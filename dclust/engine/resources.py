"""The processes, threads and memory that passes may use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from dclust.engine.context import PROCESS_BYTES, current, local_threads
from dclust.engine.execution.waiting import worker_details
from dclust.engine.machine import allowed_memory

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Resources:
    """The processes that run tasks. Sizes are those of the smallest."""

    n_processes: int
    threads_each: int
    memory_each: int  # bytes left for data once the interpreter is loaded

    @property
    def n_threads(self) -> int:
        return self.n_processes * self.threads_each


def resources(client: "Client | None") -> Resources:
    """Return those of a cluster's workers, or of this process if there is none."""
    workers = worker_details(client) if client else []
    if not workers:
        limit = current().memory_limit
        free = psutil.virtual_memory().available if limit is None else limit - PROCESS_BYTES
        return Resources(1, local_threads(), max(0, min(free, allowed_memory() - PROCESS_BYTES)))
    limit = min(worker["memory_limit"] or psutil.virtual_memory().total // len(workers) for worker in workers)
    threads = min(worker["nthreads"] for worker in workers)
    return Resources(len(workers), threads, max(0, int(limit) - PROCESS_BYTES))
