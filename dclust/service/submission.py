"""Hands a run to a cluster. Its driver is a task there, which Dask starts again if its worker dies."""

import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dclust.engine.context import active_client, current
from dclust.engine.execution.release_check import on_release, this_release
from dclust.engine.execution.waiting import ask
from dclust.errors import ClusterError, InputChangedError, InputError, OutputBusyError, RunEndedError
from dclust.service.admission import admit, versions
from dclust.service.job.durations import parse_duration
from dclust.service.job.loading import JobSource, load_job
from dclust.service.monitor.deadline import Deadline
from dclust.service.monitor.display import Display
from dclust.service.monitor.monitor import Monitor
from dclust.service.pipeline.plan import Plan, make_plan
from dclust.service.runner import conduct, planned
from dclust.service.store.attempt import Attempt
from dclust.service.store.history import publish
from dclust.service.store.lock import Lock, lock_of
from dclust.service.store.record import Run, now
from dclust.service.store.retention import is_discarded
from dclust.service.store.run_store import RESULT, RunStore
from dclust.service.store.settling import end_abandoned
from dclust.service.workers.checks import check_storage
from dclust.service.workers.connecting import WAIT_SECONDS, computing, computing_from_worker
from dclust.service.workers.queueing import keep_queued

if TYPE_CHECKING:
    from distributed import Client

# The submitter holds the output this long at most, waiting for the driver to take it over.
_HANDOVER_SECONDS = 5
# Above other jobs' passes: the driver gives up its thread at once.
_PRIORITY = 100


def submit(
    job: JobSource,
    client: "Client | str | None" = None,
    *,
    force: bool = False,
    wait: str | float = WAIT_SECONDS,
) -> Run:
    """Check a job, hand it to a cluster, and return without waiting for its end.

    The run goes on if this process ends. `dclust.wait` waits for it.

    Parameters
    ----------
    job : str, path or dict
        A TOML file, or a dictionary with the same keys.
    client : distributed.Client or str, optional
        A cluster, or its scheduler's address. By default it is the active client.
    force : bool, default=False
        Neither skip an unchanged nightly job nor resume an interrupted run.
    wait : str or float, optional
        How long to wait for a scheduler, or for a worker, such as "5m" or a number of seconds.

    Returns
    -------
    Run
        The record as it stands.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> from distributed import Client
    >>> loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, **loopback) as client:
    ...     run = dclust.submit(job, client)
    ...     run = dclust.wait("out", run.run_id)
    >>> run.status
    'succeeded'
    """
    from distributed import fire_and_forget

    job, wait = load_job(job), parse_duration(wait)
    if client is None and active_client() is None:
        raise InputError("submit needs a cluster: give a distributed.Client or a scheduler's address.")
    output, submission = RunStore.at(job.output.store), uuid4().hex
    with ExitStack() as stack:
        plan = stack.enter_context(planned(job, Deadline.of(job), computing(client, None, None, wait)))
        lock = stack.enter_context(lock_of(output.folder, submission))
        attempt = admit(plan, output, lock, force, started=None)
        if (run := attempt.run).up_to_date:
            return run
        cluster: Any = active_client()
        try:
            lock.confirm()  # had another run come between, this one would hand out the same ids
            check_storage(cluster, job.input.store, str(output), run.run_id)
            key = f"dclust-driver-{run.run_id}-{submission}"
            task = on_release, this_release(), drive_submitted, str(output), run.run_id, submission, wait
            future = cluster.submit(*task, key=key, priority=_PRIORITY)
            fire_and_forget(future)
            _hand_over(future, attempt)
        except BaseException as error:
            _fail(attempt, error)
            raise
    return output.read(run.run_id) or run


def _hand_over(future: Any, attempt: Attempt) -> None:
    """Wait a little for the driver to start. If it does not, record that the scheduler has its task."""
    began, client = time.monotonic(), future.client

    def is_taken() -> bool:
        return bool(ask(client, lambda: client.scheduler.get_task_status(keys=[future.key]))[future.key])

    with suppress(OutputBusyError, RunEndedError):
        while (waited := time.monotonic() - began) < _HANDOVER_SECONDS or not is_taken():
            is_done = future.done()
            attempt.require_mine()
            if is_done:
                future.result()
            if waited > _HANDOVER_SECONDS + current().wait:
                raise ClusterError("The scheduler did not take the run.")
            time.sleep(0.05)
        attempt.run.handed_over = True
        attempt.store_record()
        keep_queued(client, attempt.output, attempt.run)


def _fail(attempt: Attempt, error: BaseException) -> None:
    attempt.run.fail(error)
    with suppress(OutputBusyError, RunEndedError):
        attempt.store_record()


def drive_submitted(location: str, run_id: str, submission: str, wait: float) -> None:
    """Drive a submitted run on a worker. It takes plain data, and its only answer is what it stores."""
    from distributed import secede

    output = RunStore.at(location)
    secede()
    run = output.read(run_id)
    # A copy that is no longer wanted must not so much as touch the lock.
    if run is None or run.submission != submission or (run.is_over and not run.is_complete):
        return
    if run.is_complete:  # its driver died just before the swap of `latest`, or just after
        publish(output, run)
        return
    with suppress(OutputBusyError, RunEndedError), lock_of(output.folder, submission) as lock:
        if (attempt := _take_over(output, run_id, lock)) is not None:
            _drive(attempt, wait)


def _take_over(output: RunStore, run_id: str, lock: Lock) -> Attempt | None:
    """Claim the run from its submitter or from an earlier driver, unless it has ended or must end now."""
    while (seen := output.read(run_id)) and not seen.is_over and seen.submission == lock.me.submission:
        lock.confirm()
        if seen.cancel_requested or is_discarded(output, run_id):
            end_abandoned(output, seen)
            continue
        run = seen.model_copy(deep=True)
        run.interruptions += ["The driver's worker was lost."] if run.status == "running" else []
        run.status, run.started = "running", run.started or now()
        with suppress(OutputBusyError):  # the record has changed meanwhile
            (attempt := Attempt(output, run, lock)).claim(seen)
            return attempt
    return None


def _drive(attempt: Attempt, wait: float) -> None:
    with ExitStack() as stack:
        try:
            job = load_job(attempt.run.job)
            deadline = Deadline.of(job, attempt.run.started)
            with Monitor(attempt, Display(), deadline).watching():  # listing an input may outlast a lease
                stack.enter_context(computing_from_worker(wait))
                _adopt(plan := deadline.within(lambda: make_plan(job)), attempt)
        except OutputBusyError:  # the run is another copy's
            return
        except Exception as error:
            _fail(attempt, error)
            return
        conduct(plan, attempt, Display(), check_workers=False)


def _adopt(plan: Plan, attempt: Attempt) -> None:
    """Record what the plan found. The input may have grown since the job was submitted."""
    run = attempt.run
    found = plan.table.fingerprint(), plan.saved_model.run_id if plan.saved_model else run.model_run
    if found != (run.input_fingerprint, run.model_run) and RESULT in attempt.folder.names():
        raise InputChangedError("The input changed while the result was half written. Run the job again.")
    (run.input_fingerprint, run.model_run), run.versions = found, versions()
    run.input_snapshot = plan.table.snapshot
