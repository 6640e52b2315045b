"""What every kind of file gives the importer."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches

from dclust.data.output.new_stores import Batch
from dclust.errors import InputError, listed

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Options:
    """Those of `dclust import`. None leaves a matter to the file."""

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

    def refuse_all_but(self, honoured: Sequence[str], kind: str) -> None:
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
    shape: tuple[int, ...]
    batches: Callable[[], Iterator[Batch]]
    feature_names: list[str] | None = None
    taken: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # each column with the reason
    notes: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)  # the columns left but stored, each with its array


def array_names(columns: Iterable[str]) -> dict[str, str]:
    """A name for each column's array that any file system takes, and that the store has no other use for."""
    names, used = {}, {"data", "truth", "ids", "row", "feature", "zarr.json"}
    for column in columns:
        name = re.sub(r"[^\w .()-]+", "_", column)[:_LONGEST_NAME].strip("_. ") or "column"
        while name.casefold() in used:
            name += "_"
        names[column] = name
        used.add(name.casefold())
    return names
