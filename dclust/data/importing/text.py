"""CSV: which columns to take. The file is read once to check every cell, and once to convert."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from pyarrow import compute

from dclust.data.importing.cells import Tally, TextFile
from dclust.data.importing.dialect import ANY_NUMBER, read_dialect
from dclust.data.importing.source import Options, Source
from dclust.data.importing.summaries import Summaries
from dclust.errors import InputError


def csv_source(path: Path, options: Options) -> Source:
    file = TextFile(path, options, read_dialect(path, options))
    names = _distinct(file.dialect.names)
    roles, tallies, n_rows = options.roles(names), [Tally() for _ in names], 0
    summaries, padded_ids = Summaries(file, tallies), False
    for lines, columns in file.batches():
        for name, tally, column in zip(names, tallies, columns, strict=True):
            file.tally(tally, lines, column, n_rows)
            if roles.get(name) in ("truth", "ids"):
                tally.n_empty += int(np.count_nonzero(file.texts(column) == ""))
            if roles.get(name) == "ids":
                padded_ids |= bool(
                    compute.any(compute.match_substring_regex(column, r"^0\d|^$|[^-\d]")).as_py()
                )
        n_rows += len(lines)
        summaries.watch(lines, columns)

    taken, left, extras, notes = [], {}, {}, file.dialect.notes + summaries.check()
    for number, (name, tally) in enumerate(zip(names, tallies, strict=True)):
        if (role := roles.get(name)) == "drop":
            left[name] = "--drop"
        elif role is not None:
            as_integers = not tally.fault and tally.all_integers and not (role == "ids" and padded_ids)
            extras[role] = number, as_integers
            notes += _blank_note(name, n_rows - tally.n_filled if as_integers else tally.n_empty)
        elif not tally.n_filled:
            left |= {name: "empty"} if file.dialect.names[number] else {}
        elif tally.fault and 2 * tally.n_numbers < tally.n_filled:
            some = f", though {tally.n_numbers:,} of {tally.n_filled:,} cells are numbers" * (
                tally.n_numbers > 0
            )
            left[name] = f"text, such as {tally.fault[1][:30]!r}{some}"
        elif number == 0 and not file.dialect.names[0] and tally.all_integers:
            left[name] = "row numbers under no name"
        elif tally.fault:
            raise _bad_cell(file, name, *tally.fault)
        else:
            taken.append(number)
            if tally.counts_rows and n_rows > 3:
                notes.append(
                    f"The column {name!r} only counts the rows. --ids or --drop keeps it out of data."
                )
            notes += _blank_note(name, n_rows - tally.n_filled)
    chosen = [names[number] for number in taken]
    return Source((n_rows, len(taken)), partial(file.converted, taken, extras), chosen, chosen, left, notes)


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
