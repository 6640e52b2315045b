"""The rows that two runs share, and the labels that the earlier run stored for them.

Rows are matched by coordinate along a dimension that has one, and otherwise by position.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dclust.data.chunks.picks import Pick, as_index, as_pick
from dclust.data.storage.locations import explained, join, zarr_store
from dclust.data.storage.retries import retrying
from dclust.data.table.table import Table
from dclust.engine.block import MISSING, Block
from dclust.service.store.result_reader import result_at
from dclust.service.store.run_store import RESULT


def shared_places(ours: Any, theirs: Any, n_ours: int, n_theirs: int) -> tuple[Pick, Pick]:
    """Return where the shared rows lie along a dimension in each run, given its pandas indexes or None."""
    if ours is None or theirs is None or not (ours.is_unique and theirs.is_unique):
        return (range(min(n_ours, n_theirs)),) * 2
    places = theirs.get_indexer(ours)
    return as_pick(np.flatnonzero(places >= 0)), as_pick(places[places >= 0])


def on_row_dims(values: Any, row_dims: tuple[str, ...]) -> Any:
    """Return an array of a result under the input's names for its dimensions, or None if it has others."""
    if [str(dim).removeprefix("input_") for dim in values.dims[: len(row_dims)]] != list(row_dims):
        return None
    return values.rename({a: b for a, b in zip(values.dims, row_dims, strict=False) if a != b})


@dataclass(frozen=True, eq=False)
class StoredLabels:
    """A function from one of a table's blocks to its rows' earlier labels, which it reads where it runs."""

    location: str
    places: list[tuple[Pick, Pick]]  # along each row dimension; the later run's rise
    ids: np.ndarray  # of the earlier clusters, in the order of their labels

    @classmethod
    def find(cls, run_location: str, ids: np.ndarray, table: Table) -> Self | None:
        """Return None if that run stored no labels for any of the table's rows."""
        import pandas as pd

        result, grid = result_at(run_location), table.grid
        labels = on_row_dims(result["labels"], table.row_dims) if "labels" in result else None
        if labels is None or labels.ndim != len(grid.rows):
            return None
        places = []
        for dim, size in grid.rows.items():
            name, indexes = grid.ids if grid.ids and labels.ndim == 1 else dim, [None, None]
            if name in grid.coords and name in labels.coords:
                indexes = [pd.Index(grid.coords[name].values(times=True)), pd.Index(labels[name].values)]
            places.append(shared_places(indexes[0], indexes[1], size, labels.sizes[dim]))
        return cls(join(run_location, RESULT), places, ids) if all(len(ours) for ours, _ in places) else None

    def __call__(self, block: Block) -> np.ndarray:
        here, there = zip(*map(_within, block.region, self.places), strict=True)
        ids = np.full(block.region_shape, MISSING, np.int32)
        if all(map(len, here)):
            ids[np.ix_(*here)] = retrying(self._read, tuple(map(as_index, there)))
        labels, order = block.compact(ids), np.argsort(self.ids)
        clustered = labels >= 0
        labels[clustered] = order[np.searchsorted(self.ids, labels[clustered], sorter=order)]
        return labels

    def _read(self, selection: tuple[Any, ...]) -> Any:
        import zarr

        with explained(self.location):
            return zarr.open_array(zarr_store(self.location), path="labels", mode="r", zarr_format=3).oindex[
                selection
            ]


def _within(cut: slice, places: tuple[Pick, Pick]) -> tuple[np.ndarray, Pick]:
    """Return the shared rows in a cut: their places within it, and in the earlier run."""
    ours, theirs = places
    found = slice(bisect_left(ours, cut.start), bisect_left(ours, cut.stop))
    return np.r_[as_index(ours[found])] - cut.start, theirs[found]
