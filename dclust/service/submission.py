"""Hands a run to a cluster. Its driver is a task there, which Dask starts again if its worker dies."""

import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dclust.engine.context import active_client, using
from dclust.errors import InputChangedError, InputError
from dclust.service.admission import admit, versions
from dclust.service.cluster import WAIT_SECONDS, computing
from dclust.service.cluster_checks import check_storage
from dclust.service.control import QUEUE_SECONDS, mark_abandoned
from dclust.service.deadline import Deadline
from dclust.service.display import Display
from dclust.service.durations import parse_duration
from dclust.service.errors import OutputBusyError
from dclust.service.jobfile import JobSource, load_job
from dclust.service.lock import Lock, lock_of
from dclust.service.output import RESULT, RunStore
from dclust.service.plan import Plan, make_plan
from dclust.service.record import Run, now
from dclust.service.runner import conduct, planned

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
    """Check a job, hand it to a cluster and return its record. `dclust.wait` waits for its end."""
    from distributed import fire_and_forget

    job, wait = load_job(job), parse_duration(wait)
    if client is None and active_client() is None:
        raise InputError("submit needs a cluster: give a distributed.Client or a scheduler's address.")
    output, submission = RunStore.at(job.output.store), uuid4().hex
    with ExitStack() as stack:
        plan = stack.enter_context(planned(job, Deadline.of(job), computing(client, None, None, wait)))
        lock = stack.enter_context(lock_of(output.folder, submission))
        if (run := admit(plan, output, lock, force)).up_to_date:
            return run
        run.submission = submission
        output.write(run)
        cluster: Any = active_client()
        try:
            check_storage(cluster, job.input.store, run.path, wait)
            key = f"dclust-driver-{run.run_id}-{submission}"
            future = cluster.submit(
                drive_submitted, str(output), run.run_id, submission, wait, key=key, priority=_PRIORITY
            )
            fire_and_forget(future)
            _hand_over(future, lock)
        except BaseException as error:
            if lock.renew():
                run.fail(error)
                output.write(run)
            raise
    return output.read(run.run_id) or run


def _hand_over(future: Any, lock: Lock) -> None:
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while time.monotonic() < deadline and (holder := lock.holder()) and holder.token == lock.me.token:
        if future.done():
            future.result()
        time.sleep(0.05)


def drive_submitted(location: str, run_id: str, submission: str, wait: float) -> None:
    """Runs on a worker. Its arguments are plain data, and its only answer is what it stores."""
    from distributed import secede

    output = RunStore.at(location)
    secede()
    run = output.read(run_id)
    # A copy that is no longer wanted must not so much as touch the lock.
    if run is None or run.submission != submission or run.status in ("failed", "cancelled", "rejected"):
        return
    with suppress(OutputBusyError), lock_of(output.folder, submission) as lock:
        lock.name_run(run_id)
        run = next(output.runs(), None)
        if run is None or run.submission != submission or not _is_to_run(run, output):
            return
        _drive(run, output, lock, wait)


def _is_to_run(run: Run, output: RunStore) -> bool:
    is_cancelled = output.is_cancelled(run.run_id)
    is_late = run.status == "queued" and (now() - run.updated).total_seconds() > QUEUE_SECONDS
    if run.status == "succeeded":  # its driver died just before the swap, or just after
        output.publish(run)
    elif not run.is_over and (is_cancelled or is_late):
        mark_abandoned(run, is_cancelled)
        output.write(run)
    return not run.is_over


def _drive(run: Run, output: RunStore, lock: Lock, wait: float) -> None:
    if run.status == "running":
        run.interruptions.append("The driver's worker was lost.")
    run.started = run.started or now()
    with ExitStack() as stack:
        try:
            stack.enter_context(using(client=stack.enter_context(_own_client())))
            plan = _plan_again(run, output)
        except Exception as error:
            run.fail(error)
            output.write(run)
            return
        conduct(plan, run, lock, Display(), wait, check_workers=False)


def _own_client() -> "Client":
    """The worker's shared client asks other workers directly, and would wait for ever on a frozen one."""
    from distributed import Client, get_worker

    worker = get_worker()
    # By this name, a client presents the worker's certificate.
    return Client(
        worker.scheduler.address,
        security=worker.security,
        name="worker",
        set_as_default=False,
        direct_to_workers=False,
    )


def _plan_again(run: Run, output: RunStore) -> Plan:
    """The input may have grown since the job was submitted."""
    job = load_job(run.job)
    plan = Deadline.of(job, run.started).within(lambda: make_plan(job))
    found = plan.table.fingerprint(), plan.saved_model.run_id if plan.saved_model else run.model_run
    is_writing = run.status == "running" and RESULT in output.folder_of(run.run_id).names()
    # Tasks of the earlier driver might still write blocks of the earlier input.
    if is_writing and found != (run.input_fingerprint, run.model_run):
        raise InputChangedError("The input changed while the result was half written. Run the job again.")
    (run.input_fingerprint, run.model_run), run.versions = found, versions()
    return plan
