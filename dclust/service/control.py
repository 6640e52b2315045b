"""Following and stopping runs. It needs only the storage, so it works from any machine that sees it."""

import time
from collections.abc import Iterator

from dclust.data.storage import Location
from dclust.errors import InputError
from dclust.report.wording import format_duration
from dclust.service.durations import parse_duration
from dclust.service.lock import lock_of
from dclust.service.output import CANCEL, LOG, RunStore
from dclust.service.record import Run, now

# Nobody holds the lock while a run waits for a thread, or while Dask restarts a driver whose worker died.
QUEUE_SECONDS = 3600
RESTART_SECONDS = 20
_POLL_SECONDS = 0.25


def status(output: Location, run_id: str | None = None) -> Run:
    """The newest run, or the one named. A run whose driver has died is shown as failed."""
    place = RunStore.at(output)
    run = place.read(run_id) if run_id else next(place.runs(), None)
    if run is None:
        raise InputError(f"{place} holds no {f'run {run_id}' if run_id else 'runs'}.")
    return _as_it_is(place, run)


def runs(output: Location) -> list[Run]:
    """Every run, oldest first."""
    place = RunStore.at(output)
    return [_as_it_is(place, run) for run in place.runs()][::-1]


def wait(output: Location, run_id: str | None = None, timeout: str | float | None = None) -> Run:
    """The run once it has ended, however it ended. Raises `TimeoutError` if it is still going."""
    *_, run = watch(output, run_id, timeout)
    return run


def watch(output: Location, run_id: str | None = None, timeout: str | float | None = None) -> Iterator[Run]:
    """The run as it stands, at intervals, until it has ended."""
    deadline = time.monotonic() + (float("inf") if timeout is None else parse_duration(timeout))
    run = status(output, run_id)
    while not run.is_over:
        yield run
        if time.monotonic() > deadline:
            raise TimeoutError(f"The run {run.run_id} is still {run.status}.")
        time.sleep(_POLL_SECONDS)
        run = status(output, run.run_id)
    yield run


def cancel(output: Location, run_id: str | None = None) -> Run:
    """Ask a run to stop, and return at once. A run that has ended is left as it is."""
    run = status(output, run_id)
    if not run.is_over:
        RunStore.at(output).folder_of(run.run_id).write(CANCEL, now().isoformat().encode())
    return run


def logs(output: Location, run_id: str | None = None) -> str:
    folder = RunStore.at(output).folder_of(status(output, run_id).run_id)
    return (folder.read(LOG) or b"").decode(errors="replace")


def staleness(output: Location, max_age: str | float) -> str | None:
    """Why the last good run is too old, if it is. A night that was skipped does not make it younger."""
    limit, latest = parse_duration(max_age), RunStore.at(output).latest()
    if latest is None:
        return "No run has succeeded yet."
    if (age := (now() - (latest.finished or latest.updated)).total_seconds()) > limit:
        return (
            f"The last good run, {latest.run_id}, ended {format_duration(age)} ago; the limit is {max_age}."
        )
    return None


def _as_it_is(output: RunStore, run: Run) -> Run:
    if run.is_over and run.status != "succeeded":
        return run
    holder = lock_of(output.folder).holder()
    may_restart = run.submission is not None and (now() - run.updated).total_seconds() < RESTART_SECONDS
    if (holder is not None and holder.run_id == run.run_id) or (run.is_over and may_restart):
        if run.is_over and _is_unpublished(output, run):
            run.status = "running"  # its record is written just before `latest` is swapped
        return run
    if run.status == "succeeded" and _is_unpublished(output, run):
        run.status, run.error_kind = "failed", "died"
        run.error = "The result is complete, but `latest` does not name it. Run the job again."
        return run
    # It may have ended between the reads of its record and of the lock.
    if run.is_over or (run := output.read(run.run_id) or run).is_over:
        return run
    patience = (
        QUEUE_SECONDS if run.status == "queued" else RESTART_SECONDS if run.submission else -float("inf")
    )
    is_cancelled = output.is_cancelled(run.run_id)
    if is_cancelled or (now() - run.updated).total_seconds() > patience:
        mark_abandoned(run, is_cancelled)
    return run


def _is_unpublished(output: RunStore, run: Run) -> bool:
    latest = output.latest()
    return latest is None or latest.run_id < run.run_id


def mark_abandoned(run: Run, is_cancelled: bool) -> None:
    """End the record of a run that nobody is driving."""
    if is_cancelled:
        run.status, run.error = "cancelled", "The run was cancelled."
    elif run.status == "queued":
        run.status, run.error_kind, run.error = "failed", "died", "The cluster never started the run."
    else:
        run.status, run.error_kind = "failed", "died"
        run.error = f"The run's driver died; it was last heard from at {run.updated:%Y-%m-%d %H:%M:%S} UTC."
    run.finished, run.progress = run.updated, None
