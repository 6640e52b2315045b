"""What a command prints: plain text for a terminal, a pipe or cron's mail, or JSON."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Option

from dclust.report.wording import number, printable

Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


def columns(rows: Sequence[Sequence[Any]], indent: str = "") -> list[str]:
    cells = [[number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def show(lines: Sequence[str]) -> None:
    print(printable("\n".join(lines)))
