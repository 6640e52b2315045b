"""The command that draws a run's report again."""

import json
from typing import Annotated

from typer import Option

from dclust.cli.following import OutputStore
from dclust.cli.stores import Json
from dclust.cli.text import show


def report(
    output: OutputStore,
    run_id: Annotated[
        str | None, Option("--run", metavar="ID", help="By default the latest good run.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw a run's report.html again, and print where it is. The input is not read.

    Example: dclust report out/scene
    """
    from dclust.service.reporting import redraw

    location = redraw(output, run_id)
    show([json.dumps({"report": location}) if as_json else location])
