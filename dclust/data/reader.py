"""From fields to a block of complete rows. A reader travels to the workers, and holds no credentials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from dclust.data.conventions import is_coded
from dclust.data.fields import Field, arranged
from dclust.data.selection import satisfies
from dclust.data.spec import Condition
from dclust.engine.block import MISSING, Block
from dclust.engine.context import local_threads
from dclust.engine.layout import Layout
from dclust.engine.threads import on_threads
from dclust.errors import InputError
from dclust.kernels.finite import all_finite
from dclust.kernels.interleave import interleave, mark_finite_rows

Cut = tuple[slice, ...]

_THREADED_VALUES = 2**16


class Census(NamedTuple):
    n_rows: int  # that `where` and the weights leave in
    n_complete: int
    n_missing: Any  # among those rows, for each feature


@dataclass(frozen=True, eq=False)
class Reader:
    """Stored fields are read here. The others arrive as pieces, in the order of `fields`."""

    layout: Layout
    row_dims: tuple[str, ...]
    feature_dims: tuple[str, ...]
    widths: tuple[int, ...]  # the number of features that each of `features` gives
    dtype: np.dtype
    features: tuple[Field, ...]
    columns: dict[str, Field]  # truth, weights, and "where NAME" for each condition
    conditions: dict[str, Condition]
    bare: bool  # missing values are refused instead of left out
    kept: np.ndarray | None = None  # the features in use, in their order; None for all

    @cached_property
    def fields(self) -> list[Field]:
        return [*self.features, *self.columns.values()]

    @cached_property
    def _integers(self) -> type | None:
        """The type of features that are all small integers, none of which can be missing."""
        plain = all(f.is_stored and not is_coded(f.attrs) for f in self.features)
        if not plain or any(part.absence == "missing" for f in self.features for part in f.array.parts):
            return None
        dtype = np.result_type(*(field.array.dtype for field in self.features))
        return dtype.type if dtype.kind in "iu" and dtype.itemsize <= 2 else None

    @property
    def can_leave_rows_out(self) -> bool:
        return not self.bare and (self._integers is None or bool(self.columns.keys() - {"truth"}))

    def detached(self) -> tuple[Self, list[Any]]:
        """The reader without its NumPy and Dask arrays, and those arrays with the row dimensions first."""
        inputs = []
        for field in self.fields:
            if not field.is_stored:
                values = arranged(field.sliced(), field.dims, self._order(field))
                inputs.append(np.broadcast_to(values, self.layout.shape + values.shape[len(self.row_dims) :]))

        def without_array(field: Field) -> Field:
            return field if field.is_stored else replace(field, array=None, picks={})

        columns = {name: without_array(field) for name, field in self.columns.items()}
        return replace(self, features=tuple(map(without_array, self.features)), columns=columns), inputs

    def __call__(self, index: int, *pieces: np.ndarray) -> Block:
        rows, columns, wanted = self._read(self.layout.region(index), iter(pieces))
        weights = columns.pop("weights", None)
        if self._integers is None and not all_finite(rows.reshape(-1)):
            if self.bare:
                raise InputError(
                    "Input X contains NaN or infinity, or values that it declares missing. "
                    "Open it with dclust.open_table to leave such rows out."
                )
            finite = np.empty(len(rows), bool)
            mark_finite_rows(rows, finite)
            wanted = finite if wanted is None else wanted & finite
        block = Block(self.layout, index, rows, weights, None, columns)
        return block if wanted is None else block.where(wanted)

    def census(self, cut: Cut, pieces: Sequence[np.ndarray]) -> Census:
        rows, _, wanted = self._read(cut, iter(pieces))
        missing = ~np.isfinite(rows if wanted is None else rows[wanted])
        n_complete = len(missing) - np.count_nonzero(missing.any(axis=1))
        return Census(len(missing), int(n_complete), missing.sum(axis=0))

    def _order(self, field: Field) -> tuple[str, ...]:
        return self.row_dims + tuple(dim for dim in self.feature_dims if dim in field.dims)

    def _read(self, cut: Cut, pieces: Iterator[np.ndarray]) -> tuple[np.ndarray, dict[str, Any], Any]:
        """Every row of a region, its columns, and which rows are wanted (None for all)."""
        region = dict(zip(self.row_dims, cut, strict=True))
        shape = tuple(part.stop - part.start for part in cut)
        rows = self._rows(region, shape, pieces)
        columns, wanted = {}, []
        for name, field in self.columns.items():
            if not field.is_stored:
                values = field.decoded(next(pieces), times=True)
            elif field.kind == "text":
                values = arranged(_read_strings(field, region), field.dims, self.row_dims)
            else:
                coded = name == "truth" and field.categories is not None
                values = field.raw(region) if coded else field.values(region, times=True)
                values = arranged(
                    np.where(values < 0, MISSING, values) if coded else values, field.dims, self.row_dims
                )
            if name in self.conditions:
                wanted.append(
                    np.broadcast_to(satisfies(values, self.conditions[name], field.name), shape).ravel()
                )
            else:
                columns[name] = np.broadcast_to(_as_column(name, field, values), shape).flatten()
        if "weights" in columns:
            wanted.append(~np.isnan(columns["weights"]))
        return rows, columns, np.logical_and.reduce(wanted) if wanted else None

    def _rows(self, region: dict[str, slice], shape: tuple[int, ...], pieces: Iterator[Any]) -> np.ndarray:
        n_rows, n_features = prod(shape), sum(self.widths)
        # Chunks that span the rows make too few blocks to keep every thread busy, so a block takes several.
        is_large = self.layout.block_rows * n_features >= _THREADED_VALUES
        n_threads = local_threads() if is_large and self.layout.n_blocks < local_threads() else 1

        def fill(part: tuple[np.ndarray, Field, Any]) -> None:
            """`out` is rows by features. Splitting its two axes gives a view, whatever its strides."""
            out, field, piece = part
            if not field.is_stored:
                out.reshape(piece.shape)[...] = field.decoded(piece)
                return
            order = self._order(field)
            out = out.reshape(shape + tuple(field.sizes[dim] for dim in order[len(shape) :]))
            if len(order) == len(field.dims):
                field.read_into(region, arranged(out, order, field.dims), n_threads)
            else:
                out[...] = arranged(field.values(region), field.dims, order)

        given = [None if field.is_stored else next(pieces) for field in self.features]
        # Values are gathered in the order in which they are stored, and transposed once, in tiles.
        if n_features == 1 or (len(self.features) == 1 and self.features[0].runs_along in self.feature_dims):
            rows = np.empty((n_rows, n_features), self.dtype)
            fill((rows, self.features[0], given[0]))
            return rows if self.kept is None else rows.take(self.kept, axis=1)
        planes = np.empty((n_features, n_rows), self._integers or self.dtype)
        outs = np.split(planes.T, np.cumsum(self.widths)[:-1], axis=1)
        each: Any = on_threads if n_threads > 1 else map
        list(each(fill, zip(outs, self.features, given, strict=True)))
        planes = planes if self.kept is None else planes[self.kept]
        rows = np.empty(planes.shape[::-1], self.dtype)
        interleave(planes, rows)
        return rows


def _as_column(name: str, field: Field, values: np.ndarray) -> np.ndarray:
    if name == "weights":
        values = values.astype(np.float64)
        if (bad := (values < 0) | np.isinf(values)).any():
            raise InputError(
                f"weights: {field.name} holds {values[bad][0]}; a weight is finite and not negative."
            )
    elif values.dtype.kind in "OTU":
        return _shared_strings(values)
    elif values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, MISSING)
        if (bad := values != np.round(values)).any():
            raise InputError(f"truth: {field.name} holds {values[bad][0]}; labels are integers or strings.")
        return values.astype(np.int64)
    return values


def _read_strings(field: Field, region: dict[str, slice]) -> np.ndarray:
    """A few chunks at a time: until they are shared, a block's strings may take many times its rows."""
    cuts = [region[dim] for dim in field.dims]
    values: Any = np.empty([cut.stop - cut.start for cut in cuts], object)
    layout = field.pieces(values.shape)
    for piece in map(layout.region, range(layout.n_blocks)):
        moved = (
            slice(cut.start + at.start, cut.start + at.stop) for cut, at in zip(cuts, piece, strict=True)
        )
        values[*piece, ...] = _shared_strings(field.values(dict(zip(field.dims, moved, strict=True))))
    return values


def _shared_strings(values: np.ndarray) -> np.ndarray:
    """Equal ones are one object, so a row costs a pointer however long they are. A missing one is empty."""
    from pandas import factorize

    codes, distinct = factorize(values.astype(object, copy=False).ravel())
    return np.array([*map(str, distinct), ""], object)[codes].reshape(values.shape)
