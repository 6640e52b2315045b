"""Lets new workers take the tasks that preferred a worker which is gone."""

from typing import Any

from distributed import SchedulerPlugin


class Unpinning(SchedulerPlugin):
    """Dask honours `allow_other_workers` only while some worker runs. Otherwise the task waits for ever."""

    name = "dclust-unpinning"
    idempotent = True

    def add_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        scheduler.set_restrictions({task.key: () for task in scheduler.unrunnable if task.loose_restrictions})

    remove_worker = add_worker
