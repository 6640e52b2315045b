"""Following and stopping runs. It needs only the storage, so it works from any machine that sees it."""

import time
from collections.abc import Iterator

from dclust.data.storage.locations import Location
from dclust.errors import InputError
from dclust.report.wording import format_duration
from dclust.service.job.durations import parse_duration
from dclust.service.store.history import History, awaits_publishing, publish, stored_history
from dclust.service.store.lock import lock_of
from dclust.service.store.manifest import essential, find_damage, in_words
from dclust.service.store.record import Run, now
from dclust.service.store.run_store import LOG, RunStore
from dclust.service.store.settling import abandoned, end_abandoned

# Nobody holds the lock while a run waits for a thread, or while Dask restarts a driver whose worker died.
QUEUE_SECONDS = 60  # since the last heartbeat. See `queueing.py`.
RESTART_SECONDS = 20
_POLL_SECONDS = 0.25


def status(output: Location, run_id: str | None = None) -> Run:
    """Return the record of a run as it stands. A run whose driver has died is shown as failed, and stays so.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str, optional
        The run. By default it is the newest.

    Returns
    -------
    Run
        The record.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> dclust.status("out").status
    'succeeded'
    """
    place = RunStore.at(output)
    run = place.read(run_id) if run_id else next(place.runs(), None)
    if run is None:
        raise InputError(f"{place} holds no {f'run {run_id}' if run_id else 'runs'}.")
    return _as_it_is(place, run, stored_history(place))


def runs(output: Location) -> list[Run]:
    """Return the record of every run in an output.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.

    Returns
    -------
    list of Run
        The records, oldest first.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> first, second = dclust.run(job), dclust.run(job)
    >>> [run.status for run in dclust.runs("out")]
    ['succeeded', 'succeeded']
    """
    place = RunStore.at(output)
    found, history = list(place.runs()), stored_history(place)
    return [_as_it_is(place, run, history) for run in reversed(found)]


def wait(output: Location, run_id: str | None = None, timeout: str | float | None = None) -> Run:
    """Wait until a run has ended, however it ends, and return its record.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str, optional
        The run. By default it is the newest.
    timeout : str or float, optional
        The longest wait, such as "2h" or a number of seconds. By default there is no limit.

    Returns
    -------
    Run
        The final record.

    Raises
    ------
    TimeoutError
        If the run is still going after `timeout`. It is not stopped.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> dclust.wait("out", timeout="10m").is_over
    True
    """
    *_, run = watch(output, run_id, timeout)
    return run


def watch(output: Location, run_id: str | None = None, timeout: str | float | None = None) -> Iterator[Run]:
    """Yield the run as it stands, at intervals, until it has ended."""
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
    """Ask a run to stop, and return at once.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str, optional
        The run. By default it is the newest.

    Returns
    -------
    Run
        The record. Unless it shows that the run has ended already, the run will never succeed.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> dclust.cancel("out").status  # too late for this one
    'succeeded'
    """
    place, run = RunStore.at(output), status(output, run_id)

    def requested(stored: Run | None) -> Run | None:
        nonlocal run
        run = stored or run
        run.cancel_requested |= not run.is_over
        return None if stored is None or run.is_over else run

    if not run.is_over:
        place.update(run.run_id, requested)
    return run


def logs(output: Location, run_id: str | None = None) -> str:
    """Return the log that a run has written so far.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str, optional
        The run. By default it is the newest.

    Returns
    -------
    str
        The text, which is empty if the run has logged nothing.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> "kmeans" in dclust.logs("out")
    True
    """
    folder = RunStore.at(output).folder_of(status(output, run_id).run_id)
    return (folder.read(LOG) or b"").decode(errors="replace")


def alarm(output: Location, max_age: str | float) -> str | None:
    """Return why the last good run cannot be relied on, if it is too old or has lost files."""
    place, limit = RunStore.at(output), parse_duration(max_age)
    if (run_id := place.latest_id()) is None:
        return "No run has succeeded yet, or `latest` was removed."
    damage, latest = essential(find_damage(place, run_id, read_all=False)), place.read(run_id)
    if damage or latest is None:
        return f"The last good run, {run_id}, is damaged: {in_words(damage)}."
    if (age := (now() - (latest.finished or latest.updated)).total_seconds()) > limit:
        return f"The last good run, {run_id}, ended {format_duration(age)} ago; the limit is {max_age}."
    return None


def _as_it_is(output: RunStore, run: Run, history: History | None) -> Run:
    """Correct a record that was just read for a driver that is gone, and store the correction."""
    is_unpublished = awaits_publishing(output, run, history)
    if run.is_over and not is_unpublished:
        return run
    if _is_driven(output, run):
        return run.model_copy(update={"status": "running"}) if is_unpublished else run
    try:
        if is_unpublished:
            publish(output, run)
        elif run.cancel_requested or (now() - run.updated).total_seconds() > _patience(run):
            return end_abandoned(output, run)
    except (OSError, InputError):  # a monitor may be allowed only to read
        run = output.read(run.run_id) or run
        return run if run.is_over else abandoned(run)
    return run


def _is_driven(output: RunStore, run: Run) -> bool:
    if (holder := lock_of(output.folder).holder()) is None:
        return False
    is_copy = run.submission is not None and holder.submission == run.submission
    return is_copy or holder.token == run.attempt or holder.run_id == run.run_id


def _patience(run: Run) -> float:
    """Return the seconds for which a run may go without a driver or a heartbeat."""
    if run.status == "queued" and run.handed_over:
        return QUEUE_SECONDS
    return RESTART_SECONDS if run.submission else -float("inf")
