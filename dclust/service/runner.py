"""The life of a run: plan, lock, work, verdict, and the swap of `latest`."""

import errno
import traceback
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from dask import config

from dclust.data.table.table import Table
from dclust.engine.context import active_client, using
from dclust.engine.execution.shared_values import releasing
from dclust.errors import (
    ClusterError,
    ClusterLostError,
    InputError,
    OutputBusyError,
    RunEndedError,
    RunStoppedError,
    RunTimeoutError,
    warn,
    warnings_to,
)
from dclust.report.wording import format_duration
from dclust.service.admission import admit, checkpoint_key, record_refusal
from dclust.service.job.durations import parse_duration
from dclust.service.job.loading import JobSource, load_job
from dclust.service.job.requirements import unmet_requirements
from dclust.service.job.schema import Job
from dclust.service.job.steps import plan_steps
from dclust.service.monitor.deadline import Deadline
from dclust.service.monitor.display import Display
from dclust.service.monitor.monitor import Monitor
from dclust.service.pipeline.plan import Plan, make_plan
from dclust.service.pipeline.report_files import Material, draw_report, prepare_report
from dclust.service.pipeline.stage import State
from dclust.service.store.attempt import Attempt
from dclust.service.store.checkpoints import Checkpoints
from dclust.service.store.history import publish, restore_history
from dclust.service.store.lock import lock_of
from dclust.service.store.record import Run
from dclust.service.store.retention import discard, prune
from dclust.service.store.run_store import RunStore
from dclust.service.workers.checks import check_storage
from dclust.service.workers.connecting import WAIT_SECONDS, computing
from dclust.service.workers.processes import return_freed_memory

if TYPE_CHECKING:
    from distributed import Client

# These come from outside the run, so its work so far is sound and another attempt may get further.
_RESUMABLE = (OSError, MemoryError, ClusterError, OutputBusyError, RunStoppedError, RunTimeoutError)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run(
    job: JobSource,
    *,
    client: "Client | str | None" = None,
    table: Table | None = None,
    workers: int | None = None,
    memory_limit: str | int | None = None,
    force: bool = False,
    wait: str | float = WAIT_SECONDS,
    display: Display | None = None,
) -> Run:
    """Run a job to its end, and return its record.

    A run that fails raises its error. One that misses the job's requirements is returned, with a warning.

    Parameters
    ----------
    job : str, path or dict
        A TOML file, or a dictionary with the same keys.
    client : distributed.Client or str, optional
        A cluster, or its scheduler's address. By default it is the active client, or else threads.
    table : Table, optional
        Rows from `dclust.open_table`, in place of the job's `[input]`.
    workers : int, optional
        Start this many worker processes on this machine for the run.
    memory_limit : str or int, optional
        Such as "4GB", or a number of bytes, over this process and its `workers`.
    force : bool, default=False
        Neither skip an unchanged nightly job nor resume an interrupted run.
    wait : str or float, optional
        How long to wait for a scheduler, or for a worker, such as "5m" or a number of seconds.
    display : Display, optional
        Where the command line shows progress. By default nothing is shown.

    Returns
    -------
    Run
        The record, as in `run.json`.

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
    >>> run.status, sorted(run.cluster_sizes.values())
    ('succeeded', [2, 3])
    """
    job, wait = load_job(job), parse_duration(wait)
    output, deadline = RunStore.at(job.output.store), Deadline.of(job)
    with ExitStack() as stack:
        stack.callback(return_freed_memory)
        plan = stack.enter_context(
            planned(job, deadline, computing(client, workers, memory_limit, wait), table)
        )
        lock = stack.enter_context(lock_of(output.folder))
        attempt = admit(plan, output, lock, force, deadline.started)
        if not (record := attempt.run).up_to_date:
            conduct(plan, attempt, display or Display(), check_workers=workers is None)
    if display is None and not record.up_to_date:
        for message in [*record.warnings, *(f"The run was rejected: {unmet}." for unmet in record.unmet)]:
            warn(message)
    return record


@contextmanager
def planned(
    job: Job, deadline: Deadline, cluster: AbstractContextManager[None], table: Table | None = None
) -> Iterator[Plan]:
    """Enter the place where a job is to run, and yield its plan. A refusal is recorded in the output."""
    with ExitStack() as stack:
        try:
            plan_steps(job)  # a misspelt step need not wait for a cluster
            stack.enter_context(cluster)
            plan = deadline.within(lambda: make_plan(job, table))
        except Exception as error:
            record_refusal(job, error)
            raise
        yield plan


def conduct(plan: Plan, attempt: Attempt, display: Display, check_workers: bool) -> None:
    """Take a claimed run to its end, and leave that end in its record whatever happens."""
    job, run = plan.job, attempt.run
    monitor = Monitor(attempt, display, Deadline.of(job, run.started))
    try:
        with ExitStack() as stack:
            stack.enter_context(releasing())
            stack.enter_context(warnings_to(monitor.warn))
            stack.enter_context(using(observer=monitor, reserve=plan.budget.reserve))
            if (client := active_client()) is None:
                stack.enter_context(config.set(num_workers=plan.budget.resources.threads_each))
            n_rows, n_features = plan.table.shape
            monitor.log(f"Run {run.run_id}: {n_rows:,} rows of {n_features:,} features")
            for message in run.warnings:
                monitor.log(f"Warning: {message}")
            stack.enter_context(monitor.watching())
            _open_checkpoints(monitor)  # reading those of a long run may outlast a lease
            if client is not None and check_workers:
                check_storage(client, job.input.store, job.output.store, run.run_id)
            material = _work(plan, monitor)
        _complete(material, monitor)
    except BaseException as error:
        _record_failure(cause := _recognised(error), monitor)
        if cause is not error:
            raise cause from error
        raise
    _publish(job, monitor)


def _open_checkpoints(monitor: Monitor) -> None:
    run = monitor.run
    if run.input_fingerprint is not None:
        monitor.checkpoints = Checkpoints(monitor.output.checkpoints_of(run.run_id) / checkpoint_key(run))
        if n_found := len(monitor.checkpoints):
            monitor.log(f"Resuming from {n_found:,} checkpoints")


def _work(plan: Plan, monitor: Monitor) -> Material | None:
    """Run the stages (read, fit, carry over, survey, write, metrics, save), and judge what they found."""
    state = State(plan.job, plan.table, monitor)
    for stage in plan.stages:
        monitor.begin(stage.name)
        stage.run(state)
    monitor.run.unmet = unmet_requirements(plan.job, monitor.run)
    return prepare_report(state) if plan.job.output.report else None


def _complete(material: Material | None, monitor: Monitor) -> None:
    """Give the run its verdict and its report, and store its final record."""
    run = monitor.run
    monitor.check_now()
    run.end("rejected" if run.unmet else "succeeded")
    if material is not None:
        draw_report(material, monitor)
    monitor.log(
        f"{run.status.capitalize()} after {format_duration(run.seconds or 0)}"
        + "".join(f"; {u}" for u in run.unmet)
    )
    monitor.store_log()
    restore_history(monitor.output)  # once this run is complete, a new history would count it as published
    monitor.attempt.complete()


def _publish(job: Job, monitor: Monitor) -> None:
    """Make a run that has succeeded `latest`, and remove what is no longer needed."""
    run, output = monitor.run, monitor.output
    try:
        history = publish(output, run)
    except OSError as error:
        raise OSError(
            f"The run {run.run_id} is complete, but could not be made `latest`: {error}. "
            "The next `dclust status` or `dclust run` does that."
        ) from error
    try:
        output.work.remove(run.run_id)
        if job.nightly and job.nightly.keep:
            prune(output, job.nightly.keep, history, monitor.attempt.lock)
    except (OSError, OutputBusyError) as error:  # the next run tries again
        monitor.display.log(f"Warning: old files could not be removed: {error}")


def _recognised(error: BaseException) -> BaseException:
    """Return an error of Dask's as one of ours. It tells of a lost scheduler in several ways."""
    client = active_client()
    if (
        client
        and isinstance(error, Exception)
        and (isinstance(error, CancelledError) or client.status != "running")
    ):
        return ClusterLostError("The connection to the scheduler was lost. Run the job again to resume it.")
    if type(error).__name__ == "KilledWorker":  # importing distributed is slow
        return ClusterError(
            f"A task ended several workers in turn, most likely for lack of memory, or because they run "
            f"another release of dclust. {error}"
        )
    return error


def _record_failure(error: BaseException, monitor: Monitor) -> None:
    attempt, run = monitor.attempt, monitor.run
    # Another copy of a submitted run's driver has taken over, or Dask may yet start one.
    if run.submission and isinstance(error, OutputBusyError | ClusterLostError):
        return
    run.report = None
    run.fail(error)
    if run.error_kind == "other":
        monitor.log("".join(traceback.format_exception(error)).rstrip(), show=False)
    monitor.log(f"{run.status.capitalize()}: {run.error}", show=False)
    with suppress(OSError, InputError, OutputBusyError, RunEndedError):
        attempt.require_mine()  # the error may have come just after the final record
        if getattr(error, "errno", None) in _FULL or not isinstance(error, _RESUMABLE):
            monitor.checkpoints = None
            with suppress(OSError):
                discard(attempt.output, run.run_id, attempt.lock)
        monitor.store()
