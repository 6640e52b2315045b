"""What becomes of a job once it holds the output: nothing, a new run, or another attempt at the last."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version

from llvmlite.binding import get_host_cpu_name

import dclust
from dclust.errors import InputError, OutputBusyError
from dclust.service.job.schema import Job, digest_of
from dclust.service.pipeline.plan import Plan
from dclust.service.store.attempt import Attempt
from dclust.service.store.history import History
from dclust.service.store.lock import Lock, lock_of
from dclust.service.store.manifest import essential, find_damage, in_words
from dclust.service.store.model import model_at
from dclust.service.store.record import Run
from dclust.service.store.retention import clear_work, discard, is_discarded, pin_run
from dclust.service.store.run_store import RunStore
from dclust.service.store.settling import settle

_PACKAGES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "xarray", "zarr")


def admit(plan: Plan, output: RunStore, lock: Lock, force: bool, started: datetime | None) -> Attempt:
    """Claim a run for a job: `running` if it has `started`, or else `queued`.

    If the job need not run, the attempt's run is the latest one, which is then `up_to_date`.
    """
    job, saved = plan.job, plan.saved_model
    _pin_model(job)
    history, unfinished = settle(output, lock)
    run = _new_run(job, output, history)
    if plan.continues and (history.published or output.latest_id()):
        _go_on(output, history, run)
    run.model_run = saved.run_id if saved else run.model_run
    run.input_fingerprint, run.forced = plan.table.fingerprint(), force
    run.input_snapshot = plan.table.snapshot
    previous = output.read(run.previous_run) if run.previous_run else None

    may_reuse = run.input_fingerprint is not None and not force
    if may_reuse and job.nightly and previous and _is_current(output, previous, run):
        previous.up_to_date = True
        return Attempt(output, previous, lock)
    resumes = may_reuse and unfinished and checkpoint_key(run) in _resumable_keys(output, unfinished[0])
    last = unfinished[0] if resumes else None
    if last is not None:
        run.run_id, run.path, run.created = last.run_id, last.path, last.created
        run.interruptions = [*last.interruptions, last.error or ""]
    for other in unfinished:
        if other is not last:
            discard(output, other.run_id, lock)
    clear_work(output, run.run_id, lock)

    if started is not None:
        run.status, run.created, run.started = "running", min(run.created, started), started
    run.submission = lock.me.submission
    (attempt := Attempt(output, run, lock)).claim(last)
    return attempt


def record_refusal(job: Job, error: Exception) -> None:
    """Let `dclust status` see a night on which the job could not even start."""
    output = RunStore.at(job.output.store)
    with suppress(OSError, InputError, OutputBusyError):
        if job.nightly is None or next(output.runs(), None) is None:
            return
        with lock_of(output.folder) as lock:
            history, unfinished = settle(output, lock)
            # Only the newest run can be resumed, so one that has checkpoints stays the newest.
            last = unfinished[0] if unfinished and _resumable_keys(output, unfinished[0]) else None
            run = _new_run(job, output, history)
            if last is not None:
                run = last.model_copy(update={"interruptions": [*last.interruptions, last.error or ""]})
            run.fail(error)
            Attempt(output, run, lock).claim(last)


def versions() -> dict[str, str]:
    python = ".".join(map(str, sys.version_info[:3]))
    return {"dclust": dclust.__version__, "python": python} | {name: version(name) for name in _PACKAGES}


def checkpoint_key(run: Run) -> str:
    """Return a digest of all that a run's answers depend on, the software and the processor included."""
    facts = run.job_hash, run.input_fingerprint, run.model_run, run.previous_run, run.first_cluster_id
    return digest_of([*facts, run.versions, get_host_cpu_name()])


def _new_run(job: Job, output: RunStore, history: History) -> Run:
    run_id = output.new_id()
    return Run(
        run_id=run_id,
        path=output.folder_of(run_id).location,
        status="queued",
        job=job.as_data(),
        job_hash=job.digest(),
        next_cluster_id=history.next_cluster_id,
        versions=versions(),
    )


def _pin_model(job: Job) -> None:
    """Spare the fixed run that a job names as its model, where this process may write to that output."""
    source, run_id = RunStore.naming(job.model) if job.model else (None, None)
    if source and run_id:
        with suppress(OSError, InputError):
            pin_run(source, run_id)


def _go_on(output: RunStore, history: History, run: Run) -> None:
    """Set what a night goes on from: `latest` if it is whole, or else the newest before it that is.

    If none is, a model that is whole still hands on the ids.
    """
    run.first_cluster_id = history.next_cluster_id
    reasons, whole_models = [] if output.latest_id() else ["`latest` is missing"], []
    for run_id in _candidates(output, history):
        if not (damage := essential(find_damage(output, run_id))):
            run.previous_run = run.model_run = run_id
            break
        reasons.append(f"the run {run_id} is damaged: {in_words(damage)}")
        whole_models += [run_id] if _has_model(output, run_id) else []
    else:
        run.model_run = next(iter(whole_models), None)
    start = f"the run {run.previous_run}" if run.previous_run else f"the model of the run {run.model_run}"
    outcome = f"This run goes on from {start}" if run.model_run else "No whole run is left to go on from"
    run.warnings += [f"{outcome}, since {reason}." for reason in reasons]


def _has_model(output: RunStore, run_id: str) -> bool:
    with suppress(InputError):
        return model_at(output.folder_of(run_id).location).run_id == run_id
    return False


def _candidates(output: RunStore, history: History) -> Iterator[str]:
    """Yield the runs that have been `latest`, the last first."""
    published = filter(set(output.ids()).__contains__, reversed(history.published))
    for run_id in filter(None, dict.fromkeys([output.latest_id(), *published])):
        run = output.read(run_id)
        # A job that was run once here, and fitted no clusters of its own, has no ids to hand on.
        is_aside = (
            run and run.job and run.job["nightly"] is None and (run.job["model"] or run.n_clusters is None)
        )
        if not (is_aside and history.is_nightly):
            yield run_id


def _is_current(output: RunStore, previous: Run, run: Run) -> bool:
    """Return whether `latest` is a whole run of the same job, input and saved model."""
    is_same = (previous.job_hash, previous.input_fingerprint) == (run.job_hash, run.input_fingerprint)
    has_same_model = run.job["model"] is None or previous.model_run == run.model_run
    return is_same and has_same_model and output.latest_id() == previous.run_id


def _resumable_keys(output: RunStore, run: Run) -> list[str]:
    """Return the keys under which a run has checkpoints, if it may go on at all."""
    may_go_on = run.status == "failed" and not is_discarded(output, run.run_id)
    return output.checkpoints_of(run.run_id).names() if may_go_on else []
