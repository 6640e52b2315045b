"""How many of a result's valid rows an earlier result lacked, so that a stalled feed can be noticed."""

from typing import Any

import numpy as np

from dclust.data.chunks.picks import as_index
from dclust.data.table.table import Table
from dclust.data.table.unwritten_rows import can_be_unwritten, with_new_rows
from dclust.engine.block import MISSING
from dclust.service.nightly.shared_rows import on_row_dims, shared_places
from dclust.service.store.record import Run
from dclust.service.store.result_reader import result_at


def count_new_rows(run: Run, earlier: Run | None, row_dims: tuple[str, ...]) -> int:
    """Count the valid rows that the earlier run lacked, matched by coordinate or else by position."""
    n_valid = run.n_valid_rows or 0
    if earlier is None:
        return n_valid
    now, before = (_validity(some, row_dims) for some in (run, earlier))
    if before is None:
        return n_valid
    for dim in row_dims:
        indexes, sizes = (now.indexes.get(dim), before.indexes.get(dim)), (now.sizes[dim], before.sizes[dim])
        ours, theirs = map(as_index, shared_places(*indexes, *sizes))
        now, before = now.isel({dim: ours}), before.isel({dim: theirs})
    if not (run.n_missing_rows or earlier.n_missing_rows) or not now.size:
        return n_valid - now.size
    return n_valid - int((now.data & before.data).sum().compute(scheduler="threads"))


def with_rows_since(table: Table, earlier: Run | None) -> Table:
    """Return the table, told where the rows begin that an earlier run lacked, since they may be unwritten."""
    if (
        earlier is None
        or not can_be_unwritten(table)
        or (before := _validity(earlier, table.row_dims)) is None
    ):
        return table
    # A run that left unwritten rows out has not seen them either.
    left_some_out = earlier.n_missing_rows and earlier.job["input"].get("absent_chunks") == "missing"
    first_new = {}
    for dim, size in table.grid.rows.items():
        index = _index(table, dim) if dim in before.indexes else None
        ours, theirs = shared_places(index, before.indexes.get(dim), size, before.sizes[dim])
        if index is None and _slides(table, dim):
            ours = range(0)
        elif left_some_out:
            seen = before.any(set(table.row_dims) - {dim}).compute(scheduler="threads").values
            ours = np.asarray(ours)[seen[as_index(theirs)]]
        if (first := int(ours[-1]) + 1 if len(ours) else 0) < size:
            first_new[dim] = first
    return with_new_rows(table, first_new) if first_new else table


def _index(table: Table, dim: str) -> Any:
    from pandas import Index

    return Index(table.grid.coords[dim].values(times=True)) if dim in table.grid.coords else None


def _slides(table: Table, dim: str) -> bool:
    """Return whether the table is a window on a dimension's end, in which positions tell no rows apart."""
    fields = [field for field in table.reader.features if dim in field.axes] if table.reader else []
    return any(f.pick(dim)[0] > 0 and f.pick(dim)[-1] + 1 == f.array.shape[f.axes.index(dim)] for f in fields)


def _validity(run: Run, row_dims: tuple[str, ...]) -> Any:
    result = result_at(run.path)
    values = on_row_dims(result["labels" if "labels" in result else run.job["output"]["arrays"][0]], row_dims)
    if values is None:
        return None
    values = values.isel(dict.fromkeys(values.dims[len(row_dims) :], 0))
    return values != MISSING if values.dtype.kind == "i" else values.notnull()
