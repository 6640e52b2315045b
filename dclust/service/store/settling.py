"""Finishing what drivers left undone when they died: the end of a record, or the swap of `latest`."""

from dclust.service.store.history import History, publish, restore_history
from dclust.service.store.lock import Lock
from dclust.service.store.record import Run
from dclust.service.store.run_store import RunStore


def settle(output: RunStore, lock: Lock) -> tuple[History, list[Run]]:
    """Put an output in order for the new holder of its lock.

    Returns its history, and the runs since the last complete one, newest first. All of them have ended,
    so a driver that was only frozen can no longer complete one.
    """
    history = restore_history(output)
    unfinished: list[Run] = []
    for run in output.runs():
        while not run.is_over:
            lock.confirm()  # after the record was read, so that it is no later holder's
            run = end_abandoned(output, run)
        if run.is_complete:
            return publish(output, run), unfinished
        if run.job:  # one whose record is damaged may have been complete, and is left alone
            unfinished.append(run)
    return history, unfinished


def end_abandoned(output: RunStore, seen: Run) -> Run:
    """End a run that nobody drives, unless its record has changed since it was `seen`. Returns the record."""
    output.update(seen.run_id, lambda stored: abandoned(seen) if stored == seen else None)
    return output.read(seen.run_id) or abandoned(seen)


def abandoned(seen: Run) -> Run:
    """Return the record as it ends when nobody drives the run."""
    run = seen.model_copy(update={"finished": seen.updated, "progress": None})
    if run.cancel_requested:
        run.status, run.error = "cancelled", "The run was cancelled."
    elif run.status == "queued":
        run.status, run.error_kind, run.error = "failed", "died", "The cluster never started the run."
    else:
        run.status, run.error_kind = "failed", "died"
        run.error = f"The run's driver died; it was last heard from at {run.updated:%Y-%m-%d %H:%M:%S} UTC."
    return run
