"""Lets new workers take the tasks that preferred a worker which is gone."""

from typing import Any

from distributed import SchedulerPlugin


class Unpinning(SchedulerPlugin):
    """Lifts our tasks' preference for a worker when none of them can run.

    Dask honours `allow_other_workers` only while some worker runs. Otherwise the task waits for ever.
    """

    name = "dclust-unpinning"
    idempotent = True

    def __init__(self, key_mark: str) -> None:
        self.key_mark = key_mark

    def add_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        ours = (task for task in scheduler.unrunnable if self.key_mark in str(task.key))
        scheduler.set_restrictions({task.key: () for task in ours if task.loose_restrictions})

    remove_worker = add_worker
