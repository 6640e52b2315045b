"""Rows that a writer has made room for and not yet written. They read as the fill value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.chunks.stored_array import StoredArray
from dclust.data.table.derived.array import DerivedArray
from dclust.errors import InputError

if TYPE_CHECKING:
    from dclust.data.table.reader import Cut, Reader
    from dclust.data.table.table import Table


def can_be_unwritten(table: "Table") -> bool:
    """Whether such rows would pass for data, with no word from the user that they are."""
    arrays = _arrays(table.reader) if table.reader else []
    return all(isinstance(a, StoredArray) for a in arrays) and any(a.absence != "fill" for a in arrays)


def _arrays(reader: "Reader") -> list[Any]:
    """Return the arrays that hold the features, or from which they are derived."""
    return [
        each.array
        for field in reader.features
        for each in (
            [s.field for s in field.array.sources] if isinstance(field.array, DerivedArray) else [field]
        )
    ]


def _blank(field: Field) -> Any:
    """Return what a feature reads as where it has not been written."""
    if isinstance(field.array, DerivedArray):
        return field.array.of_fill_values()[0]
    return field.decoded(np.array([field.array.encoding.fill], field.array.dtype))[0]


def with_new_rows(table: "Table", first_new: Mapping[str, int]) -> "Table":
    """The table that looks for unwritten rows from these positions on, by row dimension."""
    assert table.reader is not None
    new_from = tuple((table.row_dims.index(dim), first) for dim, first in first_new.items())
    return table.with_reader(replace(table.reader, new_from=new_from))


def leave_out_unwritten(reader: "Reader", cut: "Cut", rows: np.ndarray) -> None:
    """Treat as an absent chunk the new slices that end a block and hold only the fill value.

    Such a row among written ones, or such a corner of a written slice, is data.
    """
    blank = np.repeat(np.array(list(map(_blank, reader.features)), reader.dtype), reader.widths)
    blank = blank if reader.kept is None else blank[reader.kept]
    on_grid = rows.reshape(*(part.stop - part.start for part in cut), -1)

    def is_written(slices: np.ndarray) -> np.ndarray:
        return ((slices != blank) & ~np.isnan(slices)).any(axis=tuple(range(1, slices.ndim)))

    for axis, first in reader.new_from:
        new = np.moveaxis(on_grid, axis, 0)[max(0, first - cut[axis].start) :]
        if not len(new) or is_written(new[-1:]).any():
            continue
        unwritten = new[np.flatnonzero(is_written(new)).max(initial=-1) + 1 :]
        for array in _arrays(reader):
            if array.absence is None and not np.isnan(unwritten).all():
                raise _ambiguous(array, f"{len(unwritten):,} along {reader.row_dims[axis]}")
        unwritten[...] = np.nan


def _ambiguous(array: StoredArray, extent: str) -> InputError:
    fill = array.encoding.fill
    return InputError(
        f"New rows of {array.path or 'the array'} in {array.objects.location} ({extent}) hold only the fill "
        f"value, {fill}. If a writer has resized the array and not yet written them, run again when it has. "
        f'Or set absent_chunks = "fill" to read them as {fill}, or "missing" to leave them out.'
    )
