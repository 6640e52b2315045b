"""The commands that act on an output's runs. They need only the storage."""

import json
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from dclust.cli.statuses import DONE, FAILED, exit_status
from dclust.cli.summaries import run_as_data, show_run
from dclust.cli.text import Json, columns, show
from dclust.errors import InputError
from dclust.report.wording import format_duration, printable

OutputStore = Annotated[str, Argument(metavar="OUTPUT", help="A job's output.store: a path or a URL.")]
RunId = Annotated[str | None, Option("--run", metavar="ID", help="By default the newest run.")]
GoodRunId = Annotated[str | None, Option("--run", metavar="ID", help="By default the latest good run.")]


def status(
    output: OutputStore,
    run_id: RunId = None,
    max_age: Annotated[
        str | None,
        Option(
            metavar="DURATION", help="Exit 1 if the run went wrong, or the last good one is damaged or older."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show how a run stands.

    Example: dclust status out/scene --max-age 26h
    """
    from dclust.service import control
    from dclust.service.store.run_store import RunStore

    alarm = None if max_age is None else control.alarm(output, max_age)
    try:
        run = control.status(output, run_id)
    except InputError as error:
        # To a monitor, a job that has never run is a failure like any other.
        raise (NothingRunError(str(error)) if alarm and not run_id else error) from None
    if max_age is not None and exit_status(run) and run.run_id != RunStore.at(output).latest_id():
        alarm = f"The run {run.run_id} has the status {run.status}."
    show_run(run, as_json, alarm=alarm)
    if alarm:
        print(alarm, file=sys.stderr)
        raise Exit(FAILED)


class NothingRunError(RuntimeError):
    pass


def wait(
    output: OutputStore,
    run_id: RunId = None,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up, with exit status 1.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for a run to end, and exit as `dclust run` would have.

    Example: dclust wait out/scene --timeout 2h
    """
    from dclust.cli.progress import progress_display
    from dclust.service import control
    from dclust.service.store.record import Progress

    with progress_display() as display:
        for run in control.watch(output, run_id, timeout):
            display.progress(run.progress or Progress(stage=run.status))
    show_run(run, as_json)
    raise Exit(exit_status(run))


def cancel(output: OutputStore, run_id: RunId = None, as_json: Json = False) -> None:
    """Ask a run to stop. The last good result stays.

    Example: dclust cancel out/scene
    """
    from dclust.service import control

    run = control.cancel(output, run_id)
    if as_json:
        show_run(run, as_json, cancel_requested=not run.is_over)
    elif run.is_over:
        print(f"The run {run.run_id} had ended already: {run.status}.")
    else:
        print(f"Asked the run {run.run_id} to stop.")


def logs(output: OutputStore, run_id: RunId = None, as_json: Json = False) -> None:
    """Print a run's log.

    Example: dclust logs out/scene --run 20270102T031500-482913
    """
    from dclust.service import control

    text = control.logs(output, run_id)
    print(json.dumps(text.splitlines()) + "\n" if as_json else printable(text), end="")


def runs(output: OutputStore, as_json: Json = False) -> None:
    """List the runs, oldest first.

    Example: dclust runs out/scene
    """
    from dclust.service import control
    from dclust.service.store.retention import pinned
    from dclust.service.store.run_store import RunStore

    found, store = control.runs(output), RunStore.at(output)
    latest_id, pins = store.latest_id(), pinned(store)
    if as_json:
        marks = [{"latest": run.run_id == latest_id, "pinned": run.run_id in pins} for run in found]
        print(json.dumps([run_as_data(run) | mark for run, mark in zip(found, marks, strict=True)]))
        return
    rows: list[list[object]] = [["run", "status", "time", "rows", "clusters", ""]]
    for run in found:
        fault = (run.error or "; ".join(run.unmet)).partition("\n")[0][:80]
        notes = ["latest" if run.run_id == latest_id else fault, "pinned" if run.run_id in pins else ""]
        note = ", ".join(filter(None, notes))
        took = run.seconds and format_duration(run.seconds)
        rows.append([run.run_id, run.status, took, run.n_rows, run.n_clusters, note])
    show(columns(rows) if found else [f"{output} holds no runs."])


def verify(output: OutputStore, run_id: GoodRunId = None, as_json: Json = False) -> None:
    """Check every file of a run against what was written. Exit status 1 names the damage.

    Example: dclust verify out/scene
    """
    from dclust.service import upkeep

    damage = upkeep.verify(output, run_id)
    if as_json:
        print(json.dumps({"whole": not damage, "damage": damage}))
    else:
        show([f"{fault}." for fault in damage] or ["The run is whole: every file is as it was written."])
    raise Exit(FAILED if damage else DONE)


def promote(
    output: OutputStore,
    run_id: Annotated[str, Option("--run", metavar="ID", help="`dclust runs` lists them.")],
    as_json: Json = False,
) -> None:
    """Make an earlier or a rejected run the latest. Cluster ids are never reused afterwards.

    Example: dclust promote out/scene --run 20270102T031500-482913
    """
    from dclust.service import upkeep

    run = upkeep.promote(output, run_id)
    print(json.dumps(run_as_data(run)) if as_json else f"The run {run.run_id} is now the latest.")


def pin(
    output: OutputStore,
    run_id: GoodRunId = None,
    remove: Annotated[bool, Option("--remove", help="Take the pin away.")] = False,
    as_json: Json = False,
) -> None:
    """Spare a run from a nightly job's `keep`.

    Example: dclust pin out/scene --run 20270102T031500-482913
    """
    from dclust.service import upkeep

    run = upkeep.pin(output, run_id, remove=remove)
    text = f"The run {run.run_id} is {'not ' if remove else ''}pinned."
    print(json.dumps(run_as_data(run) | {"pinned": not remove}) if as_json else text)


def report(output: OutputStore, run_id: GoodRunId = None, as_json: Json = False) -> None:
    """Draw a run's report.html again, and print where it is. The input is not read.

    Example: dclust report out/scene
    """
    from dclust.service.pipeline.report_files import redraw

    location = redraw(output, run_id)
    show([json.dumps({"report": location}) if as_json else location])


def export(
    output: OutputStore,
    file: Annotated[str, Argument(metavar="FILE", help="It ends in .parquet, .csv, .tif or .nc.")],
    run_id: GoodRunId = None,
    arrays: Annotated[
        list[str] | None, Option("--array", metavar="NAME", help="Only this array of rows; may be repeated.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Write a run's result as a table, a cloud-optimised GeoTIFF or NetCDF, and print where it is.

    Example: dclust export out/scene labels.tif
    """
    from dclust.service.exporting.export import export

    location = export(output, file, run_id, arrays=arrays, force=force)
    show([json.dumps({"file": location}) if as_json else location])
