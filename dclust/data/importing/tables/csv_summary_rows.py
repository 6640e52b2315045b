"""Rows that a spreadsheet derives from the others, such as totals and means. They are not data."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dclust.data.importing.tables.csv_cells import ColumnCounts, TextFile
from dclust.errors import InputError

# Max, Min and SD are also names and places, and as summaries they seldom come without one of these.
_STATISTIC = (
    r"(sub-?)?totals?|sums?|means?|averages?|avg|medians?|minimum|maximum|variance|counts?"
    r"|std|st(d|andard)?\.? ?dev(iation)?"
)
_LABEL = (
    rf"(?i)^\**((grand|overall|column|sample|group|weighted) )?({_STATISTIC})"
    r"( values?| ?\(.*\)| of all.*| ?(±|\+/-).*)?[.:]?\**$|\S (total|average)$"
)
_EXTREME = re.compile(r"(?i)(min|max)\.?:?")
_GRADE = re.compile(r"(?i)(above|below|over|under|than|about|near|low|high) average$")
# A label this frequent is a class.
_CLASS_ROWS = 100
_LAST_ROWS, _KEPT_ROWS = 8, 32
# Numbers make a summary only if, to judge by this many rows above or more, luck is less likely than this.
_ROWS_ABOVE, _LUCK = 4, 1e-5


class _Column(NamedTuple):
    """A column of numbers, in the last rows."""

    tally: ColumnCounts
    texts: list[str]
    values: np.ndarray

    def last_digit(self, row: int) -> float:
        return float(f"1e{Decimal(self.texts[row]).as_tuple().exponent}")

    def is_outside(self, row: int, first: int) -> bool:
        """Whether a row lies outside the range of those from `first` up to it, unlike their mean."""
        above, value = self.values[first:row], self.values[row]
        above = above[np.isfinite(above)]
        if not (len(above) and np.isfinite(value)):
            return False
        return bool(abs(value - np.clip(value, above.min(), above.max())) > self.last_digit(row))


class Summaries:
    """Watches the rows go by. A summary is known by its label or, at the end of the table, by its numbers."""

    def __init__(self, file: TextFile, tallies: Sequence[ColumnCounts]) -> None:
        self._file, self._tallies = file, tallies
        self._labelled: dict[tuple[int, str], list[int]] = {}  # lines, by column and label
        self._first_line = 0
        self._lines: list[int] = []  # of the last rows
        self._cells: list[list[str]] = [[] for _ in tallies]  # of the last rows, by column

    def watch(self, lines: np.ndarray, columns: list[Any]) -> None:
        """Takes each batch once it has been tallied."""
        kept = slice(-_KEPT_ROWS, None)
        self._first_line = self._first_line or int(lines[:1].sum())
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
        """Refuses a summary at either end of the table, unless --last-line is given. Returns notes."""
        columns = list(self._measured())
        found = dict([*self._by_numbers(columns), *self._extremes(columns), *self._by_label(columns)])
        at_end = sorted(found.keys() & self._lines[-_LAST_ROWS:])
        if (at_end or self._first_line in found) and self._file.options.last_line is None:
            first = min(found)
            remedy = (
                "Remove every such row"
                if first == self._first_line or first not in at_end
                else f"Give --last-line {first - 1} to end the table above it"
            )
            raise InputError(
                f"Line {first} of {self._file.path} {found[first]}, so it seems to sum up other rows. "
                f"{remedy}, or give --last-line {self._lines[-1]} if all the rows are data."
            )
        return [f"Line {line} {found[line]}, and was taken as data." for line in sorted(found)[:3]]

    def _measured(self) -> Iterator[_Column]:
        for tally, cells in zip(self._tallies, self._cells, strict=True):
            if tally.n_filled and not tally.fault and not tally.serial.counts_rows():
                plain = self._file.spelled_plainly(pa.array(cells, pa.string()))
                yield _Column(tally, plain.to_pylist(), self._file.numbers(plain))

    def _by_label(self, columns: list[_Column]) -> Iterator[tuple[int, str]]:
        for (_, label), lines in self._labelled.items():
            is_class = len(lines) >= _CLASS_ROWS or 1 in np.diff(lines)  # only a class comes twice running
            if not (is_class or self._is_grade(label, lines, columns)):
                yield from ((line, f"is labelled {label[:40]!r}") for line in lines)

    def _is_grade(self, label: str, lines: list[int], columns: list[_Column]) -> bool:
        """Whether a label is a grade, like "average" beside "good": it recurs, in rows that are no means."""
        if label.lower() != "average":
            return _GRADE.search(label) is not None
        rows = [self._lines.index(line) for line in lines if line in self._lines]
        is_whole = len(self._lines) < _KEPT_ROWS
        no_mean = [
            any(column.is_outside(row, before + 1) for column in columns)
            for before, row in pairwise([-1] * is_whole + rows)
            if row
        ]
        return len(lines) > 1 and any(no_mean) and 2 * sum(no_mean) >= len(no_mean)

    def _extremes(self, columns: list[_Column]) -> Iterator[tuple[int, str]]:
        """A row labelled Min or Max that no other of the last rows goes beyond, in any column."""
        for row in range(max(_ROWS_ABOVE, len(self._lines) - _LAST_ROWS), len(self._lines)):
            for label in filter(_EXTREME.fullmatch, (cells[row] for cells in self._cells)):
                beyond = np.less if label[:3].lower() == "min" else np.greater
                if not any(beyond(column.values[:row], column.values[row]).any() for column in columns):
                    yield self._lines[row], f"is labelled {label!r}"

    def _by_numbers(self, columns: list[_Column]) -> Iterator[tuple[int, str]]:
        """In any language, or with no label at all."""
        for row in range(max(_ROWS_ABOVE, len(self._lines) - _LAST_ROWS), len(self._lines)):
            luck = 1.0
            for column in columns:
                if np.isfinite(column.values[row]):
                    luck *= _luck(column.tally, column.values, row, column.last_digit(row))
                if np.isnan(luck):
                    break
            if luck < _LUCK:
                yield self._lines[row], "holds the sum or the mean of each column above it"


@np.errstate(all="ignore")
def _luck(tally: ColumnCounts, values: np.ndarray, row: int, last_digit: float) -> float:
    """How likely data would be to equal the sum or mean above, as the last rows' `row` does. NaN if not."""
    above, rest = values[:row][~np.isnan(values[:row])], values[row:][~np.isnan(values[row:])]
    total, count = tally.total - rest.sum(), tally.n_filled - len(rest)
    allowed = last_digit / 2 + 1e-12 * (abs(values[row]) + np.abs(rest).sum() / max(count, 1))
    if not min(abs(values[row] - total), abs(values[row] - total / count)) <= allowed:
        return np.nan
    return min(1.0, 2 * allowed / np.median(abs(above - values[row]))) if len(above) else 1.0
