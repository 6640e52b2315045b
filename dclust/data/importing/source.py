"""What the readers of all kinds of file share: the options they take, and the `Source` they give."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dclust.errors import InputError, listed

_LONGEST_NAME = 60
_TABLE_ARRAYS = ("data", "truth", "ids", "row", "feature")


@dataclass(frozen=True)
class Options:
    """The options of `dclust import`. None leaves a matter to the file."""

    truth: str | None = None
    ids: str | None = None
    drop: Sequence[str] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing: Sequence[str] | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    last_line: int | None = None
    take: Sequence[str] | None = None
    date: str | None = None

    def refuse_all_but(self, honoured: Sequence[str], kind: str) -> None:
        """Refuse any option that is set and that this kind of file would ignore."""
        for option in fields(self):
            if option.name not in honoured and getattr(self, option.name) is not None:
                raise InputError(f"--{option.name.replace('_', '-')} does not apply to {kind}.")

    def roles(self, names: Sequence[str]) -> dict[str, str]:
        """The columns that the user has named, each with its option."""
        named = [("truth", self.truth), ("ids", self.ids), *(("drop", name) for name in self.drop or ())]
        named += [("take", name) for name in self.take or ()]
        roles: dict[str, str] = {}
        for option, name in named:
            if name is not None and name not in names:
                close = get_close_matches(name.lower(), [other.lower() for other in names], 1)
                hints = (f"Did you mean {other!r}?" for other in names if [other.lower()] == close)
                hint = next(hints, f"The columns are: {listed(names)}.")
                raise InputError(f"--{option}: there is no column {name!r}. {hint}")
            if name is not None and roles.setdefault(name, option) != option:
                raise InputError(f"The column {name!r} is given to both --{roles[name]} and --{option}.")
        return roles


@dataclass(frozen=True)
class Source:
    """Files that have been checked, with what will be made of them."""

    arrays: dict[str, dict[str, int]]  # the main arrays, each with the size of each dimension
    write: Callable[[Any], None]  # fills an empty Zarr group
    taken: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # each column with the reason
    notes: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)  # the columns left but stored, each with its array

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first of the main arrays."""
        return tuple(next(iter(self.arrays.values())).values())


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn what a library raises for a file that it cannot read into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, KeyError, EOFError, TypeError) as error:
        cause = str(error.__cause__ or error)[:300]  # rasterio keeps GDAL's message there
        raise InputError(f"Cannot import {path}, which may be truncated or damaged: {cause}") from None


def check_same_columns(path: Path, names: Iterable[str], first: Path, wanted: Iterable[str]) -> None:
    """Refuse a file whose columns, in whatever order, are not those of the first file."""
    lacking, added = sorted(set(wanted) - set(names)), sorted(set(names) - set(wanted))
    faults = [f"{verb} {listed(odd)}" for verb, odd in (("lacks", lacking), ("adds", added)) if odd]
    if faults:
        raise InputError(f"{path} has other columns than {first}: it {' and '.join(faults)}.")


def array_names(columns: Iterable[str], reserved: Iterable[str] = _TABLE_ARRAYS) -> dict[str, str]:
    """A name for each column's array that any file system takes, and that the store has no other use for."""
    names, used = {}, {*reserved, "zarr.json"}
    for column in columns:
        name = re.sub(r"[^\w .()-]+", "_", column)[:_LONGEST_NAME].strip("_. ") or "column"
        while name.casefold() in used:
            name += "_"
        names[column] = name
        used.add(name.casefold())
    return names
