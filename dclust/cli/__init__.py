"""Arguments, progress and exit status. Commands import what they need when they run."""

import gc
import json
import os
import sys
import warnings
from typing import Annotated, Any

import typer

import dclust
from dclust.cli import following, running, stores
from dclust.cli.statuses import exit_status_of
from dclust.cli.stderr import tolerate_broken_stderr
from dclust.errors import RunStoppedError, explain
from dclust.report.wording import printable

app = typer.Typer(
    name="dclust",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _command in (
    *(running.run, running.plan, running.submit),
    *(following.status, following.wait, following.cancel, following.logs, following.runs),
    *(following.verify, following.promote, following.pin, following.report, following.export),
    *(stores.inspect, stores.import_, stores.example),
):
    app.command(_command.__name__.rstrip("_"))(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dclust {dclust.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Cluster arrays that are stored in Zarr, on this machine or on a Dask cluster.

    \b
    Example:
      dclust example digits digits.zarr
      dclust inspect digits.zarr > digits.toml
      dclust run digits.toml

    Exit status: 0 done or up to date, 1 failed or cancelled, 2 bad job or input, 3 another run holds the
    output, 4 `require` not met.
    """


def main() -> None:
    # Imports make a million objects that are never garbage, and collecting among them slows a short job.
    gc.set_threshold(100_000)
    tolerate_broken_stderr()
    warnings.showwarning = _show_warning
    try:
        app(prog_name="dclust")
    except (Exception, RunStoppedError) as error:
        if os.environ.get("DCLUST_TRACEBACK"):
            raise
        print(f"Error: {printable(explain(error))}", file=sys.stderr)
        if "--json" in sys.argv:
            is_cancelled = isinstance(error, dclust.RunCancelledError)
            print(json.dumps({"status": "cancelled" if is_cancelled else "failed", "error": explain(error)}))
        sys.exit(exit_status_of(error))
    finally:
        gc.freeze()  # or the interpreter would search them all as it exits


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)
