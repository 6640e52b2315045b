"""What becomes of a job once it holds the output: nothing, a new run, or another attempt at the last."""

import sys
from contextlib import suppress
from importlib.metadata import version
from itertools import takewhile

import dclust
from dclust.errors import InputError
from dclust.service.control import mark_abandoned
from dclust.service.errors import OutputBusyError
from dclust.service.job import Job
from dclust.service.lock import Lock, lock_of
from dclust.service.output import CANCEL, CHECKPOINTS, RunStore
from dclust.service.plan import Plan
from dclust.service.record import Run

_PACKAGES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "xarray", "zarr")


def admit(plan: Plan, output: RunStore, lock: Lock, force: bool) -> Run:
    """The record to carry on with, not yet written, or the latest one if that is `up_to_date`."""
    unfinished, latest = _settle(output), output.latest()
    start = plan.saved_model or (latest if plan.job.nightly else None)
    base = start.run_id if start else None
    run = _new_run(plan.job, output)
    run.input_fingerprint, run.model_run = plan.table.fingerprint(), base

    def is_same(other: Run) -> bool:
        is_known = run.input_fingerprint is not None and not force
        return is_known and (other.job_hash, other.input_fingerprint) == (run.job_hash, run.input_fingerprint)

    if plan.job.nightly and latest and is_same(latest) and (not plan.saved_model or latest.model_run == base):
        latest.up_to_date = True
        return latest
    if unfinished and _can_resume(output, last := unfinished[0]) and is_same(last) and last.model_run == base:
        run.run_id, run.path, run.created = last.run_id, last.path, last.created
        run.interruptions = [*last.interruptions, last.error or ""]
        output.folder_of(run.run_id).remove(CANCEL)
    for other in unfinished:
        if other.run_id != run.run_id and other.job:
            output.discard_work(other.run_id)
    lock.name_run(run.run_id)
    return run


def record_refusal(job: Job, error: Exception) -> None:
    """Let `dclust status` see a night on which the job could not even start."""
    output = RunStore.at(job.output.store)
    with suppress(OSError, InputError, OutputBusyError):
        if job.nightly is None or next(output.runs(), None) is None:
            return
        with lock_of(output.folder):
            unfinished = _settle(output)
            # Only the newest run can be resumed, so one that has checkpoints stays the newest.
            if unfinished and _can_resume(output, run := unfinished[0]):
                run.interruptions.append(run.error or "")
            else:
                run = _new_run(job, output)
            run.fail(error)
            output.write(run)


def versions() -> dict[str, str]:
    python = ".".join(map(str, sys.version_info[:3]))
    return {"dclust": dclust.__version__, "python": python} | {name: version(name) for name in _PACKAGES}


def _new_run(job: Job, output: RunStore) -> Run:
    run_id, next_id = output.new_id(), 0
    for earlier in output.runs():
        next_id = max(next_id, earlier.next_cluster_id)
        if earlier.is_complete:
            break
    return Run(
        run_id=run_id,
        path=output.folder_of(run_id).location,
        status="queued",
        job=job.as_data(),
        job_hash=job.digest(),
        next_cluster_id=next_id,
        versions=versions(),
    )


def _settle(output: RunStore) -> list[Run]:
    """End the records of runs that died. Gives those since the last complete one, newest first."""
    latest = output.latest()
    unfinished = takewhile(lambda run: not run.is_complete, output.runs())
    runs = [run for run in unfinished if latest is None or run.run_id > latest.run_id]
    for run in runs:
        if not run.is_over:
            mark_abandoned(run, output.is_cancelled(run.run_id))
            output.write(run)
    return runs


def _can_resume(output: RunStore, run: Run) -> bool:
    return run.status == "failed" and bool((output.folder_of(run.run_id) / CHECKPOINTS).names())
