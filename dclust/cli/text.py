"""Plain text for a terminal, a pipe or cron's mail."""

from collections.abc import Sequence
from typing import Any

from dclust.report.wording import number, printable


def columns(rows: Sequence[Sequence[Any]], indent: str = "") -> list[str]:
    cells = [[number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def show(lines: Sequence[str]) -> None:
    print(printable("\n".join(lines)))
