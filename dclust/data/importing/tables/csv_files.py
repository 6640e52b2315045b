"""CSV: which columns to take. Each file is read once to check every cell, and once to convert."""

import re
from collections import Counter
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dclust.data.importing.features import EMBEDDING_WIDTH, not_features
from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Options, Source, array_names, check_same_columns
from dclust.data.importing.tables.csv_cells import ColumnCounts, Form, TextFile, reading_text
from dclust.data.importing.tables.csv_dialect import ANY_NUMBER, PLAIN_NUMBER, NoRowsError, read_dialect
from dclust.data.importing.tables.csv_summary_rows import Summaries
from dclust.data.importing.tables.rows import PARTITION, partitions, table_source
from dclust.data.output.new_stores import Stream
from dclust.engine.threads import on_threads
from dclust.errors import InputError, listed

_LIST = re.compile(rf"[\[({{]\s*(({PLAIN_NUMBER})[,\s]+){{{EMBEDDING_WIDTH - 1}}}")


class _Survey(NamedTuple):
    """What the first reading found in one file."""

    file: TextFile
    names: list[str]
    tallies: list[ColumnCounts]
    n_rows: int
    notes: list[str]


def _survey(path: Path, partition: dict[str, Any], options: Options, may_be_empty: bool) -> _Survey | None:
    """Check every cell of a file, and tally its columns. None for a file without rows."""
    with reading_text(path, options):
        try:
            dialect = read_dialect(path, options)
        except NoRowsError:
            if may_be_empty:
                return None
            raise
    names = _distinct(dialect.names)
    constants = {k: v.cast(pa.string()).as_py() or "" for k, v in partition.items() if k not in names}
    file, n_stored = TextFile(path, options, dialect, constants), len(names)
    names = [*names, *constants]
    tallies, n_rows = [ColumnCounts() for _ in names], 0
    summaries = Summaries(file, tallies[:n_stored])
    if not may_be_empty:
        options.roles(names)  # a misspelt name is refused before the long read
    for lines, columns in file.batches():
        on_threads(
            lambda pair: file.tally(*pair), [(t, lines, c) for t, c in zip(tallies, columns, strict=True)]
        )
        for name, tally, column in zip(names, tallies, columns, strict=True):
            if name in (options.truth, options.ids):
                tally.n_empty += int(np.count_nonzero(file.texts(column) == ""))
        n_rows += len(lines)
        summaries.watch(lines, columns[:n_stored])
    return _Survey(file, names, tallies, n_rows, dialect.notes + summaries.check())


def _surveys(files: Files, options: Options) -> tuple[list[_Survey], list[ColumnCounts], list[str]]:
    """The survey of each file that has rows, the tallies of them all in the first's order, and notes."""
    is_several = len(files.paths) > 1
    if is_several and options.last_line is not None:
        raise InputError("--last-line applies to one file. Remove the lines under each table instead.")
    pairs = zip(files.paths, partitions(files), strict=True)
    found = on_threads(lambda pair: _survey(pair[0], pair[1], options, is_several), pairs)
    if not (surveys := [survey for survey in found if survey is not None]):
        raise InputError(f"{files.title} holds no rows of numbers.")
    first, *others = surveys
    for other in others:
        check_same_columns(other.file.path, other.names, first.file.path, first.names)
        by_name = dict(zip(other.names, other.tallies, strict=True))
        for name, tally in zip(first.names, first.tallies, strict=True):
            tally.add(by_name[name])
    notes = list(dict.fromkeys(note for survey in surveys for note in survey.notes))
    if empty := [path.name for path, survey in zip(files.paths, found, strict=True) if survey is None]:
        notes.append(f"Found no rows in {listed(empty, 5)}.")
    return surveys, first.tallies, notes


def csv_source(files: Files, options: Options) -> Source:
    """Sort the columns into features, arrays kept beside them, and those left out."""
    options.refuse_all_but([option.name for option in fields(options) if option.name != "date"], "CSV")
    surveys, tallies, notes = _surveys(files, options)
    file, names, n_rows = surveys[0].file, surveys[0].names, sum(survey.n_rows for survey in surveys)
    roles = options.roles(names)
    numeric: dict[str, int] = {}
    extras: dict[str, tuple[str, Form]] = {}
    left = {}
    for number, (name, tally) in enumerate(zip(names, tallies, strict=True)):
        if (role := roles.get(name)) == "drop":
            left[name] = "--drop"
        elif role in ("truth", "ids"):
            is_code = role == "ids" and (tally.is_padded or tally.n_filled < n_rows)
            as_integers = not tally.fault and tally.all_integers and not is_code
            extras[role] = name, "integers" if as_integers else "text"
            notes += _blank_note(name, n_rows - tally.n_filled if as_integers else tally.n_empty)
        elif name in file.constants and role is None:
            left[name] = PARTITION
        elif not tally.n_filled:
            left |= {name: "empty"} if role or file.dialect.names[number] else {}
        elif tally.fault and _LIST.match(tally.fault.cell):
            raise InputError(
                f"The column {name!r} of {tally.fault.file.path} holds lists of numbers as text. If they are "
                "to be clustered, save them as lists in Parquet, or a number to a column. "
                f"If not, give --drop {name!r}."
            )
        elif tally.fault and 2 * tally.n_numbers < tally.n_filled and role is None:
            some = f", though {tally.n_numbers:,} of {tally.n_filled:,} cells are numbers"
            left[name] = f"text, such as {tally.fault.cell[:30]!r}{some if tally.n_numbers else ''}"
        elif tally.fault:
            raise _bad_cell(name, *tally.fault)
        elif number == 0 and not file.dialect.names[0] and tally.all_integers and role is None:
            left[name] = "row numbers under no name"
        else:
            numeric[name] = number
    ids = [name for name, number in numeric.items() if tallies[number].serial.is_id(name)]
    left |= not_features(dict.fromkeys(numeric), ids, options.take or ())
    taken = {name: number for name, number in numeric.items() if name not in left}
    for name, number in taken.items():
        notes += _blank_note(name, n_rows - tallies[number].n_filled)
    kept = array_names(name for name, reason in left.items() if reason not in ("--drop", "empty"))
    for name, array in kept.items():
        extras[array] = name, _kept_form(tallies[names.index(name)], n_rows)
    streams = [Stream(s.n_rows, partial(s.file.converted, s.names, list(taken), extras)) for s in surveys]
    return table_source(files, streams, list(taken), list(taken), left, kept, notes)


def _kept_form(tally: ColumnCounts, n_rows: int) -> Form:
    """The form that loses nothing: a code keeps its leading zeros, and a long one its last digits."""
    if tally.fault or (tally.serial.is_whole and (tally.is_padded or not tally.all_integers)):
        return "text"
    return "integers" if tally.all_integers and tally.n_filled == n_rows else "floats"


def _blank_note(name: str, n_blank: int) -> list[str]:
    return [f"The column {name!r} is blank in {n_blank:,} of the rows."] if n_blank else []


def _distinct(names: list[str]) -> list[str]:
    """Make the columns' names unique: one that is blank or repeats gains its column's number."""
    while "" in (counts := Counter(names)) or len(counts) < len(names):
        names = [
            name if name and counts[name] == 1 else f"{name or 'x'}{'.' * bool(name)}{n}"
            for n, name in enumerate(names)
        ]
    return names


def _bad_cell(name: str, file: TextFile, line: int, cell: str) -> InputError:
    if re.fullmatch(ANY_NUMBER, cell):
        remedy = (
            f"The decimal mark was taken to be {file.dialect.decimal!r}. Set --decimal or --thousands, "
            "or save the column as plain numbers"
        )
    elif line == file.dialect.data_line + 1:
        remedy = (
            f"Give --skip-rows {line - 1} if this line names the columns, remove it if it holds units, "
            f"or else mend the cell, or give --missing {cell[:40]!r}"
        )
    else:
        remedy = f"Mend the cell, or give --missing {cell[:40]!r} if it stands for no value"
    return InputError(
        f"Line {line} of {file.path} has {cell[:40]!r} in the column {name!r}, which otherwise holds "
        f"numbers. {remedy}, or leave the column out with --drop {name!r}."
    )
