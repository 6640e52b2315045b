"""How many of a result's valid rows an earlier result lacked, so that a stalled feed can be noticed."""

from typing import Any

import numpy as np

from dclust.engine.block import MISSING
from dclust.service.record import Run
from dclust.service.results import result_at


def count_new_rows(run: Run, earlier: Run | None, row_dims: tuple[str, ...]) -> int:
    """Rows are matched by coordinate along a dimension that has one, and otherwise by position."""
    n_valid = run.n_valid_rows or 0
    if earlier is None:
        return n_valid
    now, before = (_validity(some, row_dims) for some in (run, earlier))
    if before is None:
        return n_valid
    for dim in row_dims:
        if all(dim in side.indexes and side.indexes[dim].is_unique for side in (now, before)):
            places = before.indexes[dim].get_indexer(now.indexes[dim])
            ours, theirs = _compact(np.flatnonzero(places >= 0)), _compact(places[places >= 0])
        else:
            ours = theirs = slice(min(now.sizes[dim], before.sizes[dim]))
        now, before = now.isel({dim: ours}), before.isel({dim: theirs})
    if not (run.n_missing_rows or earlier.n_missing_rows) or not now.size:
        return n_valid - now.size
    return n_valid - int((now.data & before.data).sum().compute(scheduler="threads"))


def _validity(run: Run, row_dims: tuple[str, ...]) -> Any:
    result = result_at(run.path)
    values = result["labels" if "labels" in result else run.job["output"]["arrays"][0]]
    if [str(dim).removeprefix("input_") for dim in values.dims[: len(row_dims)]] != list(row_dims):
        return None
    values = values.rename({a: b for a, b in zip(values.dims, row_dims, strict=False) if a != b})
    values = values.isel(dict.fromkeys(values.dims[len(row_dims) :], 0))
    return values != MISSING if values.dtype.kind == "i" else values.notnull()


def _compact(positions: np.ndarray) -> Any:
    is_run = len(positions) and (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if is_run else positions
