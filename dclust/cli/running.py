"""The commands that take a job file."""

import os
import signal
import sys
from importlib import import_module
from threading import Timer
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from dclust.cli.statuses import exit_status
from dclust.cli.summaries import show_plan, show_run
from dclust.cli.text import Json
from dclust.errors import RunCancelledError, RunStoppedError
from dclust.service.workers.processes import PRELOAD, importing, reuse_freed_memory, start_fork_server

if TYPE_CHECKING:
    from dclust.service.job.schema import Job

JobFile = Annotated[str, Argument(metavar="JOB", help="A job file.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Change a key, as in step.kmeans.n_clusters=8; may be repeated."
    ),
]
Workers = Annotated[int | None, Option(metavar="N", help="Use N worker processes on this machine.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="Such as 4GB, over all processes on this machine.")
]
Force = Annotated[bool, Option("--force", help="Run from the start, even if nothing has changed.")]
Wait = Annotated[str, Option(metavar="DURATION", help="How long to wait for a scheduler or a worker.")]


def run(
    job: JobFile,
    workers: Workers = None,
    scheduler: Scheduler = None,
    memory_limit: Memory = None,
    settings: Settings = None,
    force: Force = False,
    wait: Wait = "30s",
    as_json: Json = False,
) -> None:
    """Run a job to its end. By default it runs on this process's threads.

    Example: dclust run scene.toml --memory-limit 4GB --set output.store=out/trial
    """
    from dclust.cli.progress import progress_display

    loaded = _start(job, settings, workers, memory_limit)
    signal.signal(signal.SIGTERM, _stop)
    sys.unraisablehook = _repeat_lost_signal
    with progress_display() as display:
        try:
            # This process needs all that its workers do, and would otherwise load some after they start.
            if workers is not None:
                import_module(PRELOAD)
            with importing():
                from dclust.service import runner

            record = runner.run(
                loaded,
                client=scheduler,
                workers=workers,
                memory_limit=memory_limit,
                force=force,
                wait=wait,
                display=display,
            )
        except KeyboardInterrupt:
            raise RunCancelledError("The run was interrupted.") from None
    show_run(record, as_json)
    raise Exit(exit_status(record))


def _start(
    job: str, settings: list[str] | None, workers: int | None = None, memory_limit: str | None = None
) -> "Job":
    """Load the job and set the process up, before the slow imports, so that a bad file is refused at once."""
    from dclust.service.job.loading import load_job

    reuse_freed_memory()
    loaded = load_job(job, settings or ())
    if workers is not None and memory_limit is None:  # under a limit, the memory is better spent on rows
        start_fork_server()
    return loaded


def _stop(*details: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise RunStoppedError("The run was stopped by SIGTERM.")


def _repeat_lost_signal(lost: Any) -> None:
    """Send a signal again if its exception was dropped, as in a finalizer or a callback from Numba."""
    number = {KeyboardInterrupt: signal.SIGINT, RunStoppedError: signal.SIGTERM}.get(lost.exc_type)
    if number is None:
        sys.__unraisablehook__(lost)
        return
    signal.signal(signal.SIGTERM, _stop)
    Timer(0.1, os.kill, (os.getpid(), number)).start()  # at once, it would be lost in this hook


def plan(
    job: JobFile,
    workers: Workers = None,
    scheduler: Scheduler = None,
    memory_limit: Memory = None,
    settings: Settings = None,
    wait: Wait = "30s",
    as_json: Json = False,
) -> None:
    """Check a job, and print its size, memory and passes. It reads no chunk of data.

    Example: dclust plan scene.toml --memory-limit 4GB
    """
    loaded = _start(job, settings, workers, memory_limit)
    with importing():
        from dclust.service.job.durations import parse_duration
        from dclust.service.pipeline.plan import make_plan
        from dclust.service.workers.connecting import computing

    with computing(scheduler, workers, memory_limit, parse_duration(wait)):
        show_plan(make_plan(loaded), as_json)


def submit(
    job: JobFile,
    scheduler: Annotated[
        str, Option(metavar="ADDRESS", envvar="DASK_SCHEDULER_ADDRESS", help="The Dask cluster.")
    ],
    settings: Settings = None,
    force: Force = False,
    wait: Wait = "30s",
    as_json: Json = False,
) -> None:
    """Hand a job to a cluster, print the run's id and exit.

    Example: dclust submit scene.toml --scheduler tls://scheduler:8786
    """
    loaded = _start(job, settings)
    with importing():
        from dclust.service import submission

    record = submission.submit(loaded, scheduler, force=force, wait=wait)
    if as_json:
        show_run(record, as_json)
        return
    print(record.run_id)
    if record.up_to_date:
        print("Up to date: the job and its input are as they were for that run.", file=sys.stderr)
