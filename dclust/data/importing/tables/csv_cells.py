"""The cells of a CSV file, through Arrow's streaming reader, as text or as numbers."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from dclust.data.importing.features import Serial
from dclust.data.importing.source import Options, reading
from dclust.data.importing.tables.csv_dialect import (
    ANY_NUMBER,
    BLANKS,
    PLAIN_NUMBER,
    SPACES,
    Dialect,
    unpadded,
)
from dclust.data.output.new_stores import Batch
from dclust.engine.block import MISSING
from dclust.engine.threads import on_threads
from dclust.errors import InputError

_BLOCK_BYTES = 2**21
# Each column of a block costs the same however short it is, so wide files get larger blocks.
_LINES_PER_BLOCK, _LARGEST_BLOCK_BYTES = 512, 2**26
_NO_TEXT = pa.scalar(None, pa.string())

Form = Literal["text", "integers", "floats"]


class Fault(NamedTuple):
    """A cell that cannot be read as a number."""

    file: "TextFile"
    line: int
    cell: str


@dataclass
class ColumnCounts:
    """What one column holds."""

    n_filled: int = 0
    n_numbers: int = 0  # in any spelling
    fault: Fault | None = None  # the first
    total: float = 0.0
    all_integers: bool = True
    n_empty: int = 0  # as text; counted only for truth and ids
    is_padded: bool = False  # with zeros, as a code may be
    serial: Serial = field(default_factory=Serial)

    def add(self, later: "ColumnCounts") -> None:
        """Take in the same column of a later file."""
        self.n_filled += later.n_filled
        self.n_numbers += later.n_numbers
        self.n_empty += later.n_empty
        self.total += later.total
        self.fault = self.fault or later.fault
        self.all_integers &= later.all_integers
        self.is_padded |= later.is_padded
        self.serial.add(later.serial)


@contextmanager
def reading_text(path: Path, options: Options) -> Iterator[None]:
    """Like `reading`, with the remedy for text in another encoding."""
    with reading(path):
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"{path} is not text in {options.encoding or 'UTF-8'}. Save it as CSV UTF-8, or name its "
                "encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from None


@dataclass(frozen=True)
class TextFile:
    """A CSV file whose layout is known."""

    path: Path
    options: Options
    dialect: Dialect
    constants: dict[str, str]  # further columns, which its folders give

    def batches(self) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """The line of each row that is not blank, and each column as trimmed text."""
        with reading_text(self.path, self.options):
            for lines, columns in self._stored_batches():
                yield lines, columns + [pa.repeat(text, len(lines)) for text in self.constants.values()]

    def _stored_batches(self) -> Iterator[tuple[np.ndarray, list[Any]]]:
        dialect, line = self.dialect, self.dialect.longest_line
        last_line = self.options.last_line or np.inf
        skipped: list[Any] = []
        ragged: list[Any] = []

        def judge(row: Any) -> str:
            is_filled = row.number <= last_line and row.text.replace(dialect.delimiter, "").strip()
            (ragged if is_filled else skipped).append(row)
            return "error" if ragged else "skip"

        keys = [str(number) for number in range(len(dialect.names))]
        blocks = csv.ReadOptions(
            use_threads=False,  # or a faulty row has no number
            block_size=max(_BLOCK_BYTES, 4 * line, min(_LARGEST_BLOCK_BYTES, _LINES_PER_BLOCK * line)),
            skip_rows=dialect.data_line,
            column_names=keys,
        )
        parsing = csv.ParseOptions(
            delimiter=dialect.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=judge,
        )
        converting = csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        done = 0
        try:
            with self._as_plain_file() as path:
                for batch in csv.open_csv(path, blocks, parsing, converting):
                    lines = np.arange(done, done + len(batch)) + dialect.data_line + 1
                    gaps = np.array([row.number - n for n, row in enumerate(skipped)])
                    lines += gaps.searchsorted(lines, "right")
                    columns = list(map(_trimmed, batch.columns))
                    filled = np.logical_or.reduce([compute.binary_length(c).to_numpy() > 0 for c in columns])
                    filled &= lines <= last_line
                    yield lines[filled], columns if filled.all() else [c.filter(filled) for c in columns]
                    done += len(batch)
                    if len(lines) and lines[-1] >= last_line:
                        return
        except pa.ArrowInvalid as error:
            if ragged:
                raise InputError(
                    f"Line {ragged[0].number} of {self.path} has {ragged[0].actual_columns} cells, but the "
                    f"table has {len(keys)}: {ragged[0].text[:60]!r}. Mend or remove it, or set --delimiter "
                    "or --last-line."
                ) from None
            raise UnicodeError(str(error)) if "UTF8" in str(error) else error from None

    @contextmanager
    def _as_plain_file(self) -> Iterator[Path]:
        """Give the file, or a copy of it in UTF-8 and without padding.

        A stream would not do: Arrow reads ahead on a thread, which crashes at exit if it calls Python.
        """
        if not (self.options.encoding or self.dialect.is_aligned):
            yield self.path
            return
        text = io.TextIOWrapper(pa.input_stream(self.path), self.options.encoding or "utf-8-sig", newline="")
        with text, NamedTemporaryFile("w", encoding="utf-8", newline="") as copy:
            while part := "".join(text.readlines(_BLOCK_BYTES)):
                copy.write(unpadded(part) if self.dialect.is_aligned else part)
            copy.flush()
            yield Path(copy.name)

    @cached_property
    def _blanks(self) -> Any:
        return pa.array([*BLANKS, *(self.options.missing or ())])

    def spelled_plainly(self, column: Any) -> Any:
        """The column with blanks as nulls, a decimal point, and no grouping."""
        if compute.any(blank := compute.is_in(column, self._blanks)).as_py():
            column = compute.if_else(blank, _NO_TEXT, column)
        if not compute.all(compute.string_is_ascii(column), min_count=0).as_py():
            column = compute.replace_substring(column, "\N{MINUS SIGN}", "-")
        if mark := self.options.thousands:
            group = f"[{SPACES}]" if mark == " " else re.escape(mark)
            grouped = compute.match_substring_regex(
                column, rf"^[-+]?\d{{1,3}}({group}\d{{2,3}})*{group}\d{{3}}(\D|$)"
            )
            column = compute.if_else(grouped, compute.replace_substring_regex(column, group, ""), column)
        if self.dialect.decimal == ",":
            # A point must not then pass for a decimal mark.
            column = compute.replace_substring(compute.replace_substring(column, ".", "!"), ",", ".")
        return column

    @cached_property
    def _missing_numbers(self) -> list[float]:
        """The numbers that --missing gives, so that -999 also stands for -999.0."""
        given = (text.replace(self.dialect.decimal, ".") for text in self.options.missing or ())
        return [float(text) for text in given if re.fullmatch(PLAIN_NUMBER, text)]

    def numbers(self, plain: Any) -> np.ndarray:
        values = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
        marks = self._missing_numbers
        return np.where(np.isin(values, marks), np.nan, values) if marks else values

    def texts(self, column: Any) -> np.ndarray:
        """The column as strings. NA and None may be names, so only what --missing gives becomes empty."""
        declared = compute.is_in(column, pa.array(self.options.missing or (), pa.string()))
        return compute.if_else(declared, "", column).to_numpy(zero_copy_only=False)

    def tally(self, tally: ColumnCounts, lines: np.ndarray, column: Any) -> None:
        """Count a batch of a column's cells into its tally."""
        plain = self.spelled_plainly(column)
        try:
            values = self.numbers(plain)
        except pa.ArrowInvalid:
            tally.n_filled += len(plain) - plain.null_count
            readable = compute.match_substring_regex(plain, f"^({PLAIN_NUMBER})$")
            numbers = compute.or_(readable, compute.match_substring_regex(column, f"^({ANY_NUMBER})$"))
            tally.n_numbers += compute.sum(numbers).as_py()
            at = compute.index(readable, False).as_py()
            tally.fault = tally.fault or Fault(self, int(lines[at]), column[at].as_py())
            self._check_quotes(lines, column)
            return
        known = values[~np.isnan(values)]
        tally.n_filled += len(known)
        tally.n_numbers += len(known)
        with np.errstate(all="ignore"):
            tally.total += float(known.sum())
        tally.all_integers &= bool((known == np.round(known)).all() and (abs(known) < 2**53).all())
        tally.serial.watch(values)
        if tally.all_integers and compute.any(compute.starts_with(column, "0")).as_py():
            tally.is_padded |= compute.any(compute.match_substring_regex(column, r"^0\d")).as_py()

    def _check_quotes(self, lines: np.ndarray, column: Any) -> None:
        """Refuse a quote that is never closed. It swallows the rows after it, and no reader can tell."""
        gap, n_gaps = re.escape(self.dialect.delimiter), min(len(self.dialect.names) - 1, 100)
        holds_row = rf"[\r\n]([^\r\n{gap}]*{gap}){{{n_gaps}}}"
        both = compute.and_(
            *(compute.match_substring_regex(column, p) for p in (holds_row, rf"\d{gap}|{gap}-?\d"))
        )
        if (at := compute.index(both, True).as_py()) >= 0:
            raise InputError(f"Line {lines[at]} of {self.path} opens a quote that runs over the next rows.")

    def converted(
        self, names: list[str], taken: list[str], extras: dict[str, tuple[str, Form]]
    ) -> Iterator[Batch]:
        """The columns `taken` as `data`, and each of the `extras` as an array. `names` are all columns'."""
        for _, cells in self.batches():
            columns = dict(zip(names, cells, strict=True))
            planes = on_threads(lambda c: self.numbers(self.spelled_plainly(c)), map(columns.get, taken))
            batch = {"data": np.array(planes).T}
            for name, (column, form) in extras.items():
                if form == "text":
                    batch[name] = self.texts(columns[column])
                    continue
                values = self.numbers(self.spelled_plainly(columns[column]))
                batch[name] = (
                    values if form == "floats" else np.nan_to_num(values, nan=MISSING).astype(np.int64)
                )
            yield batch


def _trimmed(column: Any) -> Any:
    """The cells without padding, or the quotes that Arrow leaves where padding precedes them."""
    column = compute.utf8_trim_whitespace(column)
    if compute.any(compute.starts_with(column, '"')).as_py():
        return compute.replace_substring_regex(column, r'^"\s*([^"]*?)\s*"$', r"\1")
    return column
