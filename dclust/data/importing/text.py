"""CSV: which columns to take. The file is read once to check every cell, and once to convert."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from dclust.data.importing.cells import ColumnCounts, Form, TextFile
from dclust.data.importing.dialect import ANY_NUMBER, PLAIN_NUMBER, read_dialect
from dclust.data.importing.features import EMBEDDING_WIDTH, not_features
from dclust.data.importing.source import Options, Source, array_names
from dclust.data.importing.summaries import Summaries
from dclust.errors import InputError

_LIST = re.compile(rf"[\[({{]\s*(({PLAIN_NUMBER})[,\s]+){{{EMBEDDING_WIDTH - 1}}}")


def csv_source(path: Path, options: Options) -> Source:
    file = TextFile(path, options, read_dialect(path, options))
    names = _distinct(file.dialect.names)
    roles, tallies, n_rows = options.roles(names), [ColumnCounts() for _ in names], 0
    summaries = Summaries(file, tallies)
    for lines, columns in file.batches():
        for name, tally, column in zip(names, tallies, columns, strict=True):
            file.tally(tally, lines, column)
            if roles.get(name) in ("truth", "ids"):
                tally.n_empty += int(np.count_nonzero(file.texts(column) == ""))
        n_rows += len(lines)
        summaries.watch(lines, columns)

    numeric: dict[str, int] = {}
    extras: dict[str, tuple[int, Form]] = {}
    left, notes = {}, file.dialect.notes + summaries.check()
    for number, (name, tally) in enumerate(zip(names, tallies, strict=True)):
        if (role := roles.get(name)) == "drop":
            left[name] = "--drop"
        elif role in ("truth", "ids"):
            is_code = role == "ids" and (tally.is_padded or tally.n_filled < n_rows)
            as_integers = not tally.fault and tally.all_integers and not is_code
            extras[role] = number, "integers" if as_integers else "text"
            notes += _blank_note(name, n_rows - tally.n_filled if as_integers else tally.n_empty)
        elif not tally.n_filled:
            left |= {name: "empty"} if file.dialect.names[number] else {}
        elif tally.fault and _LIST.match(tally.fault[1]):
            raise InputError(
                f"The column {name!r} of {path} holds lists of numbers as text. If they are to be clustered, "
                f"save them as lists in Parquet, or a number to a column. If not, give --drop {name!r}."
            )
        elif tally.fault and 2 * tally.n_numbers < tally.n_filled and role is None:
            some = f", though {tally.n_numbers:,} of {tally.n_filled:,} cells are numbers"
            left[name] = f"text, such as {tally.fault[1][:30]!r}{some if tally.n_numbers else ''}"
        elif tally.fault:
            raise _bad_cell(file, name, *tally.fault)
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
        number = names.index(name)
        extras[array] = number, _kept_form(tallies[number], n_rows)
    batches = partial(file.converted, list(taken.values()), extras)
    return Source((n_rows, len(taken)), batches, list(taken), list(taken), left, notes, kept)


def _kept_form(tally: ColumnCounts, n_rows: int) -> Form:
    """The form that loses nothing: a code keeps its leading zeros, and a long one its last digits."""
    if tally.fault or (tally.serial.is_whole and (tally.is_padded or not tally.all_integers)):
        return "text"
    return "integers" if tally.all_integers and tally.n_filled == n_rows else "floats"


def _blank_note(name: str, n_blank: int) -> list[str]:
    return [f"The column {name!r} is blank in {n_blank:,} of the rows."] if n_blank else []


def _distinct(names: list[str]) -> list[str]:
    """A name that is blank or repeats gains its column's number."""
    while "" in (counts := Counter(names)) or len(counts) < len(names):
        names = [
            name if name and counts[name] == 1 else f"{name or 'x'}{'.' * bool(name)}{n}"
            for n, name in enumerate(names)
        ]
    return names


def _bad_cell(file: TextFile, name: str, line: int, cell: str) -> InputError:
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
