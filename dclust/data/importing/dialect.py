"""How a CSV file is laid out, judged from its first rows. What they leave open is asked, never guessed."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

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
_HEAD_CHARACTERS = 2**18
_HEAD_LINES = 20


class Row(NamedTuple):
    first_line: int  # counted from zero
    next_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    names: list[str]  # "" where a column has none
    data_line: int  # the number of lines that precede the data
    longest_line: int
    notes: list[str]


def read_dialect(path: Path, options: Options) -> Dialect:
    lines, skipped = _head(path, options.encoding or "utf-8"), options.skip_rows or 0
    lines[:skipped] = [""] * min(skipped, len(lines))
    delimiter = options.delimiter or _delimiter(lines)
    rows = _rows(lines, delimiter)
    if not rows or (len(rows) == 1 and not any(map(_is_number, rows[0].cells))):
        raise InputError(f"{path} holds no rows of numbers.")
    width = _usual_width(rows)
    body = [row.cells for row in rows if len(row.cells) == width]
    used = [j for j in range(width) if any(cells[j] for cells in body[len(body) > 1 :])]
    numeric = [j for j in used if _mostly_numbers([cells[j] for cells in body[len(body) > 1 :]])]

    def is_full(row: Row) -> bool:
        """Unlike a title, which a spreadsheet pads with empty cells."""
        return len(row.cells) > used[-1] and sum(bool(row.cells[j]) for j in used) >= max(
            len(used) - 1, min(2, len(used))
        )

    first = rows[0] if options.skip_rows is not None else next(filter(is_full, rows), rows[0])
    later = [row.cells for row in rows if row.first_line > first.first_line and len(row.cells) == width]
    titles = [row for row in rows if row.first_line < first.first_line]
    header = options.header if options.header is not None else _is_header(first, numeric, later)
    if (titles and not header) or (header and len(first.cells) <= used[-1]):
        odd = [*titles, first][0]
        raise InputError(
            f"Line {odd.first_line + 1} of {path} has {sum(map(bool, odd.cells))} cells filled, but the rows "
            f"have {len(used)} when split at {delimiter!r}. Give every column a name, or set --delimiter and "
            "--decimal, or set --skip-rows to the number of lines above the table."
        )
    names = [" ".join(cell.split()) for cell in first.cells] if header else [f"x{j}" for j in range(width)]
    cells = [row[j] for row in later + [first.cells] * (not header) for j in numeric if j < len(row)]
    decimal = (
        options.decimal or {".": ",", None: None}.get(options.thousands, ".") or _decimal(cells, delimiter)
    )
    notes = [f"Skipped line {row.first_line + 1}, above the header: {row.cells[0][:60]!r}" for row in titles]
    notes += [] if header else ["The first row holds numbers, so the columns are named x0, x1 and so on."]
    notes += ["Read commas as decimal marks."] if decimal == "," else []
    data_line = first.next_line if header else first.first_line
    return Dialect(delimiter, decimal, (names + [""] * width)[:width], data_line, max(map(len, lines)), notes)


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


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows if any(map(_is_number, row.cells)))
    return counts.most_common(1)[0][0] if counts else len(rows[-1].cells)


def _delimiter(lines: list[str]) -> str:
    """The first that splits most rows of numbers. Commas come late, since they may be decimal marks."""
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


def _is_header(first: Row, numeric: list[int], later: list[list[str]]) -> bool:
    cells = [first.cells[j] for j in numeric if j < len(first.cells) and first.cells[j] not in BLANKS]
    numbers = [cell for cell in cells if _is_number(cell)]
    if 2 * len(numbers) <= len(cells):
        return True
    # Years, wavelengths and column numbers are names too. Unlike most data, they rise.
    if len(numbers) < len(cells):
        if _rises(numbers):
            return True
    elif not _rises(numbers) or not _stands_out(numbers, [[row[j] for j in numeric] for row in later[:50]]):
        return False
    raise InputError(
        f"Line {first.first_line + 1} begins {', '.join(first.cells[:4])}, which may be the columns' names "
        "or a row of data. Say which with --header or --no-header."
    )


def _rises(cells: list[str]) -> bool:
    plain = [cell.replace(",", ".") for cell in cells]
    values = [float(cell) for cell in plain if re.fullmatch(PLAIN_NUMBER, cell)]
    return len(values) == len(cells) and all(a < b for a, b in pairwise(values))


def _stands_out(first: list[str], rows: list[list[str]]) -> bool:
    if all(map(str.isdigit, first)) and rows and not any(all(map(str.isdigit, row)) for row in rows):
        return True
    numbered = len(first) > 1 and first == [str(number) for number in range(len(first))]
    return (numbered or len(first) > 3) and 2 * sum(map(_rises, rows)) < len(rows)


def _decimal(cells: list[str], delimiter: str) -> str:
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
            f"In {cell!r}, {mark!r} may be a decimal mark or may group thousands. "
            f"Say which with --decimal '{mark}' or --thousands '{mark}'."
        )
    return "."
