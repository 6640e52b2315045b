"""How a CSV file is laid out, judged from its first rows. What they leave open is asked, never guessed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dclust.data.importing.source import Options
from dclust.errors import InputError

BLANKS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(?i:inf|infinity|nan)"
# Also what a spreadsheet shows for a number: grouped digits, either decimal mark, a currency, a percentage.
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SIGN = "[-+('\N{MINUS SIGN}]"
_GROUP = f"[,.'\N{RIGHT SINGLE QUOTATION MARK}{SPACES}]"
_DIGITS = rf"\d{{1,3}}({_GROUP}\d{{2,3}})*{_GROUP}\d{{3}}([.,]\d*)?|\d+[.,]?\d*|[.,]\d+"
ANY_NUMBER = rf"{_SIGN}?[$€£¥]?[{SPACES}]?-?({_DIGITS})([eE][-+]?\d+)?[{SPACES}]?[%$€£¥]?[-)]?"

_is_number = re.compile(f"{PLAIN_NUMBER}|{ANY_NUMBER}").fullmatch
_PADDING = re.compile(r'(?m)("[^"\n]*")|^ +| (?= |\r|$)')
_HEAD_CHARACTERS = 2**18
_HEAD_LINES = 20


class NoRowsError(InputError):
    """The file is empty, or has only a header."""


class Row(NamedTuple):
    first_line: int  # counted from zero
    next_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    is_aligned: bool  # a run of spaces is one delimiter
    decimal: str
    names: list[str]  # "" where a column has none
    data_line: int  # the number of lines that precede the data
    longest_line: int
    notes: list[str]


def read_dialect(path: Path, options: Options) -> Dialect:
    """Work out a file's delimiter, decimal mark and header, where the options do not give them."""
    lines, skipped = _head(path, options.encoding or "utf-8")[: options.last_line], options.skip_rows or 0
    lines[:skipped] = [""] * min(skipped, len(lines))
    delimiter = options.delimiter or _delimiter(lines)
    is_aligned = delimiter == " " and options.delimiter is None
    rows = _rows(list(map(unpadded, lines)) if is_aligned else lines, delimiter)
    if not rows or (len(rows) == 1 and not any(map(_is_number, rows[0].cells))):
        raise NoRowsError(f"{path} holds no rows of numbers.")
    width = _usual_width(rows)
    body = [row.cells for row in rows if len(row.cells) == width]
    used = [j for j in range(width) if any(cells[j] for cells in body[len(body) > 1 :])]
    numeric = [j for j in used if _mostly_numbers([cells[j] for cells in body[len(body) > 1 :]])]

    def is_full(row: Row) -> bool:
        """Whether a row is filled across, unlike a title, which a spreadsheet pads with empty cells."""
        if len(row.cells) <= used[-1]:
            return False
        filled = [bool(row.cells[j]) for j in used]
        return filled == [False, True] or sum(filled) >= max(len(used) - 1, min(2, len(used)))

    first = rows[0] if options.skip_rows is not None else next(filter(is_full, rows), rows[0])
    later = [row.cells for row in rows if row.first_line > first.first_line and len(row.cells) == width]
    titles = [row for row in rows if row.first_line < first.first_line]
    if first.cells[0] == "#" and len(first.cells) == width + 1:  # as NumPy writes a header
        first = first._replace(cells=first.cells[1:])
    header = options.header
    if header is None:
        header = _is_header(path, first, numeric, later, options.missing or ())
    if (titles and not header) or (header and (len(first.cells) <= used[-1] or any(first.cells[width:]))):
        odd = [*titles, first][0]
        raise InputError(
            f"Line {odd.first_line + 1} of {path} has {sum(map(bool, odd.cells))} cells filled, but the rows "
            f"have {len(used)} when split at {delimiter!r}. Give every column a name, or set --delimiter and "
            "--decimal, or set --skip-rows to the number of lines above the table."
        )
    names = [" ".join(cell.split()) for cell in first.cells] if header else [f"x{j}" for j in range(width)]
    cells = [row[j] for row in later + [first.cells] * (not header) for j in numeric if j < len(row)]
    decimal = (
        options.decimal
        or {".": ",", None: None}.get(options.thousands, ".")
        or _decimal(path, cells, delimiter)
    )
    notes = [f"Skipped line {row.first_line + 1}, above the header: {row.cells[0][:60]!r}" for row in titles]
    notes += [] if header else ["The first row holds numbers, so the columns are named x0, x1 and so on."]
    notes += ["Read commas as decimal marks."] if decimal == "," else []
    data_line = first.next_line if header else first.first_line
    names = (names + [""] * width)[:width]
    return Dialect(delimiter, is_aligned, decimal, names, data_line, max(map(len, lines)), notes)


def _head(path: Path, encoding: str) -> list[str]:
    with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as text:
        lines = text.readlines(_HEAD_CHARACTERS)
        lines += [line for _, line in zip(range(_HEAD_LINES), text, strict=False)]
    if any("\0" in line for line in lines):
        raise UnicodeError("it holds zero bytes")
    return [line.removeprefix("\ufeff") for line in lines]


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    reader, rows, line = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            rows.append(Row(line, reader.line_num, [cell.strip().strip('"') for cell in cells]))
            line = reader.line_num
    except csv.Error:
        pass  # a huge cell, from a wrong delimiter or an open quote; the rows so far must do
    return [row for row in rows if any(row.cells)]


def unpadded(text: str) -> str:
    """Whole lines, with one space between their cells."""
    return _PADDING.sub(r"\1", text)


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows if any(map(_is_number, row.cells)))
    return counts.most_common(1)[0][0] if counts else len(rows[-1].cells)


def _delimiter(lines: list[str]) -> str:
    """The first delimiter that splits most rows of numbers. Commas come late: they may be decimal marks."""
    sample = lines[:200]
    n_with_digits = sum(bool(re.search(r"\d", line)) for line in sample)
    for delimiter in "\t;|, ":
        rows = [row for row in _rows(sample, delimiter) if any(map(_is_number, row.cells))]
        if rows and _usual_width(rows) > 1 and 2 * len(rows) >= n_with_digits:
            return delimiter
    return ","


def _mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell not in BLANKS]
    return 2 * sum(bool(_is_number(cell)) for cell in filled) >= max(1, len(filled))


def _is_header(
    path: Path, first: Row, numeric: list[int], later: list[list[str]], missing: Sequence[str]
) -> bool:
    columns = [j for j in numeric if j < len(first.cells) and first.cells[j] not in (*BLANKS, *missing)]
    cells = [first.cells[j] for j in columns]
    numbers = [cell for cell in cells if _is_number(cell)]
    if not numbers:
        return bool(cells) or not numeric
    counting = [str(number) for number in range(len(first.cells) - 1)]
    if first.cells == ["", *counting] and [row[0] for row in later[:2]] == ["0", "1"]:
        return True  # a data frame whose columns and rows are only numbered
    if len(numbers) < len(cells):
        # Years, wavelengths and column numbers are names too. Unlike most data, they are in order.
        worded = any(re.search(r"[^\W\d]", cell) for cell in cells if cell not in numbers)
        are_names = _in_order(_values(numbers)) and (len(numbers) > 2 or all(map(str.isdigit, numbers)))
        if 2 * len(numbers) < len(cells) or (worded and are_names):
            return True
    elif not _stands_out(cells, [[row[j] for j in columns] for row in later[:50]]):
        return False
    raise InputError(
        f"Line {first.first_line + 1} of {path} begins {', '.join(first.cells[:4])}, which may be the "
        "columns' names or a row of data. Say which with --header or --no-header."
    )


def _values(cells: list[str]) -> np.ndarray:
    plain = [cell.replace(",", ".") for cell in cells]
    values = np.array([float(cell) if re.fullmatch(PLAIN_NUMBER, cell) else np.nan for cell in plain])
    return np.where(np.isfinite(values), values, np.nan)


def _in_order(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def _evenly_spaced(values: np.ndarray) -> bool:
    return np.allclose(np.diff(values, 2), 0)


def _stands_out(first: list[str], rows: list[list[str]]) -> bool:
    """Whether numbers in the first row are in order, as names are, and unlike those beneath them."""
    top, below = _values(first), np.array([_values(row) for row in rows])
    if not rows or not _in_order(top):
        return False

    def is_rare(test: Callable[[np.ndarray], bool]) -> bool:
        return 2 * sum(map(test, below)) < len(rows)

    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    is_far = len(rows) > 1 and (np.maximum(low - top, top - high) > 2 * (high - low)).all()
    if first == ["0", "1"] or (len(top) > 2 and _evenly_spaced(top) and is_rare(_evenly_spaced)) or is_far:
        return True
    if len(top) == 2 and top[0] - top[1] > 1:
        return False
    whole = all(map(str.isdigit, first)) and not any(all(map(str.isdigit, row)) for row in rows)
    return whole or (len(top) > 3 and is_rare(_in_order))


def _decimal(path: Path, cells: list[str], delimiter: str) -> str:
    marked = {mark: [c for c in cells if re.search(rf"\{mark}\d*([eE].*)?$", c)] for mark in ".,"}
    unclear = {
        mark: [c for c in marked[mark] if re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", c)] for mark in ".,"
    }
    clear = {mark: len(marked[mark]) - len(unclear[mark]) for mark in ".,"}
    if any(clear.values()):
        return max(clear, key=clear.__getitem__)
    for cell in unclear[","] + (unclear["."] if delimiter == ";" else []):
        mark = cell[-4]
        raise InputError(
            f"In {cell!r}, {mark!r} may be a decimal mark or may group thousands, in {path}. "
            f"Say which with --decimal '{mark}' or --thousands '{mark}'."
        )
    return "."
