"""How many of a result's valid rows an earlier result lacked, so that a stalled feed can be noticed."""

from typing import Any

from dclust.engine.block import MISSING
from dclust.service.record import Run
from dclust.service.results import result_at
from dclust.service.shared_rows import as_index, on_row_dims, shared_places


def count_new_rows(run: Run, earlier: Run | None, row_dims: tuple[str, ...]) -> int:
    """Rows are matched by coordinate along a dimension that has one, and otherwise by position."""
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


def _validity(run: Run, row_dims: tuple[str, ...]) -> Any:
    result = result_at(run.path)
    values = on_row_dims(result["labels" if "labels" in result else run.job["output"]["arrays"][0]], row_dims)
    if values is None:
        return None
    values = values.isel(dict.fromkeys(values.dims[len(row_dims) :], 0))
    return values != MISSING if values.dtype.kind == "i" else values.notnull()
