"""Rows that a spreadsheet derives from the others, such as totals and means. They are not data."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dclust.data.importing.cells import Tally, TextFile
from dclust.errors import InputError

# Max, Min and SD are also names and places, and as summaries they seldom come without one of these.
_STATISTIC = (
    r"(sub-?)?totals?|sums?|means?|averages?|avg|medians?|minimum|maximum|variance|counts?"
    r"|std|st(d|andard)?\.? ?dev(iation)?"
)
_LABEL = rf"(?i)^((grand|overall|column) )?({_STATISTIC})( values?| \(.*\))?[.:]?$|\S (total|average)$"
# A label this frequent is a class, as "average" is among grades.
_CLASS_ROWS = 100
_LAST_ROWS = 8
# Numbers make a summary only if, to judge by this many rows above, luck is less likely than this.
_ROWS_ABOVE, _LUCK = 4, 1e-5


class Summaries:
    """Watches the rows go by. A summary is known by its label or, at the end of the table, by its numbers."""

    def __init__(self, file: TextFile, tallies: Sequence[Tally]) -> None:
        self._file, self._tallies = file, tallies
        self._labelled: dict[tuple[int, str], list[int]] = {}  # lines, by column and label
        self._lines: list[int] = []  # of the last rows
        self._cells: list[list[str]] = [[] for _ in tallies]  # of the last rows, by column

    def watch(self, lines: np.ndarray, columns: list[Any]) -> None:
        """Takes each batch once it has been tallied."""
        kept = slice(-_LAST_ROWS - _ROWS_ABOVE, None)
        self._lines = (self._lines + lines[kept].tolist())[kept]
        for number, column in enumerate(columns):
            self._cells[number] = (self._cells[number] + column[kept].to_pylist())[kept]
            if self._tallies[number].fault:
                found = compute.match_substring_regex(column, _LABEL)
                for line, label in zip(
                    lines[np.asarray(found)], column.filter(found).to_pylist(), strict=True
                ):
                    if len(known := self._labelled.setdefault((number, label), [])) < _CLASS_ROWS:
                        known.append(int(line))

    def check(self) -> list[str]:
        """Refuses a table that ends in a summary, unless the user has said where it ends. Returns notes."""
        found = dict(self._by_numbers()) | dict(self._by_label())
        at_end = sorted(found.keys() & self._lines[-_LAST_ROWS:])
        if at_end and self._file.options.last_line is None:
            first = min(found)
            remedy = (
                "Remove every such row"
                if first < at_end[0]
                else f"Give --last-line {first - 1} to end the table above it"
            )
            raise InputError(
                f"Line {first} of {self._file.path} {found[first]}, so it seems to sum up other rows. "
                f"{remedy}, or give --last-line {self._lines[-1]} if all the rows are data."
            )
        return [f"Line {line} {found[line]}, and was taken as data." for line in sorted(found)[:3]]

    def _by_label(self) -> Iterator[tuple[int, str]]:
        for (_, label), lines in self._labelled.items():
            if len(lines) < _CLASS_ROWS and 1 not in np.diff(lines):  # only a class comes twice running
                yield from ((line, f"is labelled {label[:40]!r}") for line in lines)

    def _by_numbers(self) -> Iterator[tuple[int, str]]:
        """In any language, or with no label at all."""
        measured = [
            (tally, self._file.spelled_plainly(pa.array(cells, pa.string())))
            for tally, cells in zip(self._tallies, self._cells, strict=True)
            if tally.n_filled and not tally.fault and not tally.counts_rows
        ]
        columns = [(tally, plain.to_pylist(), self._file.numbers(plain)) for tally, plain in measured]
        for row in range(_ROWS_ABOVE, len(self._lines)):
            luck = 1.0
            for tally, texts, values in columns:
                if np.isfinite(values[row]):
                    luck *= _luck(tally, values, row, float(f"1e{Decimal(texts[row]).as_tuple().exponent}"))
                if np.isnan(luck):
                    break
            if luck < _LUCK:
                yield self._lines[row], "holds the sum or the mean of each column above it"


@np.errstate(all="ignore")
def _luck(tally: Tally, values: np.ndarray, row: int, last_digit: float) -> float:
    """How likely data would be to equal the sum or mean above, as the last rows' `row` does. NaN if not."""
    above, rest = values[:row][~np.isnan(values[:row])], values[row:][~np.isnan(values[row:])]
    total, count = tally.total - rest.sum(), tally.n_filled - len(rest)
    allowed = last_digit / 2 + 1e-12 * (abs(values[row]) + np.abs(rest).sum() / max(count, 1))
    if not min(abs(values[row] - total), abs(values[row] - total / count)) <= allowed:
        return np.nan
    return min(1.0, 2 * allowed / np.median(abs(above - values[row]))) if len(above) else 1.0
