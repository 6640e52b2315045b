"""Work stealing for the clusters that dclust starts."""

from distributed.scheduler import TaskState
from distributed.stealing import WorkStealing


class SparingKeptBlocks(WorkStealing):
    """Leaves the tasks that make or visit kept blocks, which would otherwise pile up on one worker.

    The rest need it: fits on the same gathered rows all start out on the worker that has them.
    """

    def put_key_in_stealable(self, ts: TaskState) -> None:
        if not (ts.worker_restrictions or ts.prefix.name.endswith("-kept")):
            super().put_key_in_stealable(ts)
