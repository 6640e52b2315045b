"""From fields to a block of rows. A reader travels to the workers, and holds no credentials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from dclust.data.catalogue.cf_decoding import NETCDF_FILL, is_coded
from dclust.data.catalogue.fields import Field, arranged
from dclust.data.catalogue.longitudes import is_longitude
from dclust.data.catalogue.valid_range import mask_invalid
from dclust.data.table.derived.array import SharedRegion
from dclust.data.table.selection import RowTest, satisfies, without_unlabelled
from dclust.data.table.unwritten_rows import leave_out_unwritten
from dclust.engine.block import MISSING, Block
from dclust.engine.blocks import RowKind
from dclust.engine.context import local_threads
from dclust.engine.layout import Layout
from dclust.engine.threads import on_threads
from dclust.errors import InputError
from dclust.kernels.rows.finite import all_below, blank_gaps, blank_masked, mark_complete_rows
from dclust.kernels.rows.interleave import interleave

Cut = tuple[slice, ...]

_THREADED_VALUES = 2**16


class Census(NamedTuple):
    """How many of a region's rows and values are missing."""

    n_rows: int  # that `where` and the weights leave in
    n_kept: int  # of those, the rows of the kind that the reader gives
    n_missing: Any  # among those rows, for each feature


@dataclass(frozen=True, eq=False)
class Reader:
    """A function from a block's number to the block.

    Stored fields are read here. The others arrive as pieces, in the order of `fields`.
    """

    layout: Layout
    row_dims: tuple[str, ...]
    feature_dims: tuple[str, ...]
    feature_sizes: tuple[int, ...]  # of those dimensions
    widths: tuple[int, ...]  # the number of features that each of `features` gives
    dtype: np.dtype
    features: tuple[Field, ...]
    columns: dict[str, Field]  # truth, weights, and "where NAME" for each condition
    conditions: dict[str, RowTest]
    bare: bool  # missing values are refused instead of left out
    drops_most_rows: bool  # the user accepts that gaps cost most of the rows
    unlabelled: tuple[Any, ...] = ()  # values of the truth that mean "not known"
    kept: np.ndarray | None = None  # the features in use, in their order; None for all
    new_from: tuple[tuple[int, int], ...] = ()  # row axes that have grown, each with its first new position
    kind: RowKind = RowKind.COMPLETE  # with gaps, a row is left out only if it has no value at all

    @cached_property
    def fields(self) -> list[Field]:
        return [*self.features, *self.columns.values()]

    @cached_property
    def _integers(self) -> type | None:
        """The type of features that are all small integers, none of which can be missing."""
        plain = all(f.is_stored and not is_coded(f.attrs) and f.valid is None for f in self.features)
        if not plain or any(part.absence == "missing" for f in self.features for part in f.array.parts):
            return None
        dtype = np.result_type(*(field.array.dtype for field in self.features))
        return dtype.type if dtype.kind in "iu" and dtype.itemsize <= 2 else None

    @cached_property
    def _value_masks(self) -> dict[str, np.ndarray]:
        """The conditions that lie along a feature dimension, with the place in each of every feature."""
        masks = {name: self.columns[name] for name in self.conditions}
        return {name: self._places(mask) for name, mask in masks.items() if self._own_dims(mask)}

    def _own_dims(self, field: Field) -> tuple[str, ...]:
        return tuple(dim for dim in self.feature_dims if dim in field.dims)

    def _places(self, mask: Field) -> np.ndarray:
        """Return each feature's place in a mask's row, or -1 if its array lacks a dimension of it."""
        dims, places = self._own_dims(mask), []
        for field, width in zip(self.features, self.widths, strict=True):
            own = self._own_dims(field)
            if set(dims) <= set(own):
                cell = dict(zip(own, np.indices(self._sizes(field)), strict=True))
                places.append(np.ravel_multi_index([cell[dim] for dim in dims], self._sizes(mask)).ravel())
            else:
                places.append(np.full(width, -1))
        return np.concatenate(places) if self.kept is None else np.concatenate(places)[self.kept]

    def _sizes(self, field: Field) -> tuple[int, ...]:
        return tuple(self.feature_sizes[self.feature_dims.index(dim)] for dim in self._own_dims(field))

    @property
    def _can_have_gaps(self) -> bool:
        return self._integers is None or bool(self._value_masks)

    @property
    def can_leave_rows_out(self) -> bool:
        return not self.bare and (self._integers is None or bool(self.columns.keys() - {"truth"}))

    @property
    def has_losses_to_judge(self) -> bool:
        loses_rows = self.kind is RowKind.COMPLETE and not self.drops_most_rows
        can_be_partial = loses_rows and self._can_have_gaps and sum(self.widths) > 1
        return not self.bare and (can_be_partial or any(field.valid for field in self.fields))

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
        rows, columns, wanted, n_invalid = self._read(self.layout.region(index), iter(pieces))
        weights, n_partial = columns.pop("weights", None), 0
        gap = self.dtype.type(NETCDF_FILL)
        if self._can_have_gaps and not all_below(rows.reshape(-1), gap):
            complete, empty = np.empty((2, len(rows)), bool)
            mark_complete_rows(rows, gap, complete, empty)
            if self.kind is RowKind.WITH_GAPS:
                blank_gaps(rows.reshape(-1), gap)
                complete = ~empty
            elif self.bare and not complete.all():
                raise InputError(
                    "Input X contains NaN or infinity, or values that it declares missing. "
                    "Open it with dclust.open_table to leave such rows out."
                )
            partial = ~(complete | empty)
            n_partial = int(np.count_nonzero(partial if wanted is None else partial & wanted))
            wanted = complete if wanted is None else wanted & complete
        n_complete = len(rows) if wanted is None else np.count_nonzero(wanted)
        losses = np.array([n_complete, n_partial, *n_invalid])
        block = Block(self.layout, index, rows, weights, None, columns, losses=losses)
        return block if wanted is None else block.where(wanted)

    def census(self, cut: Cut, pieces: Sequence[np.ndarray]) -> Census:
        """Count what is missing in a region that lies within one block."""
        # Only a whole block shows where the new rows end.
        rows, _, wanted, _ = replace(self, new_from=())._read(cut, iter(pieces))
        rows = rows if wanted is None else rows[wanted]
        missing = ~np.isfinite(rows) | (rows == NETCDF_FILL)
        is_lost = missing.all(axis=1) if self.kind is RowKind.WITH_GAPS else missing.any(axis=1)
        return Census(len(missing), int(np.count_nonzero(~is_lost)), missing.sum(axis=0))

    def _order(self, field: Field) -> tuple[str, ...]:
        return self.row_dims + self._own_dims(field)

    def _read(
        self, cut: Cut, pieces: Iterator[np.ndarray]
    ) -> tuple[np.ndarray, dict[str, Any], Any, list[int]]:
        """A region's rows, its columns, the wanted rows (None for all), and each field's invalid count."""
        region = SharedRegion(zip(self.row_dims, cut, strict=True))
        shape = tuple(part.stop - part.start for part in cut)
        rows, n_invalid = self._rows(region, shape, pieces)
        if self.new_from:
            leave_out_unwritten(self, cut, rows)
        columns, wanted = {}, []
        for name, field in self.columns.items():
            if not field.is_stored:
                values = field.decoded(next(pieces), times=True)
            elif field.kind == "text":
                values = arranged(_read_strings(field, region), field.dims, self._order(field))
            else:
                coded = name == "truth" and field.categories is not None
                values = field.raw(region) if coded else field.values(region, times=True)
                values = arranged(
                    np.where(values < 0, MISSING, values) if coded else values, field.dims, self._order(field)
                )
            values, count = _without_gaps(field, values)
            n_invalid.append(count)
            if name in self.conditions:
                passed = satisfies(
                    values,
                    self.conditions[name],
                    field.name,
                    values.dtype.kind in "iuf" and is_longitude(field),
                )
                passed = np.broadcast_to(passed, shape + self._sizes(field))
                if name in self._value_masks:
                    blank_masked(rows, passed.reshape(len(rows), -1), self._value_masks[name])
                else:
                    wanted.append(passed.ravel())
            else:
                columns[name] = np.broadcast_to(_as_column(name, field, values), shape).flatten()
        if self.unlabelled:
            columns["truth"] = without_unlabelled(columns["truth"], self.unlabelled)
        if "weights" in columns:
            wanted.append(~np.isnan(columns["weights"]))
        return rows, columns, np.logical_and.reduce(wanted) if wanted else None, n_invalid

    def _rows(
        self, region: dict[str, slice], shape: tuple[int, ...], pieces: Iterator[Any]
    ) -> tuple[np.ndarray, list[int]]:
        """The rows of a region, and how many values of each array lie outside its valid range."""
        n_rows, n_features = prod(shape), sum(self.widths)
        # Chunks that span the rows make too few blocks to keep every thread busy, so a block takes several.
        is_large = self.layout.block_rows * n_features >= _THREADED_VALUES
        n_threads = local_threads() if is_large and self.layout.n_blocks < local_threads() else 1

        def fill(part: tuple[np.ndarray, Field, Any]) -> int:
            read(*part)
            return mask_invalid(part[0], part[1].valid) if part[1].valid else 0

        def read(out: np.ndarray, field: Field, piece: Any) -> None:
            """Read a field into rows by features. Splitting their axes gives a view, whatever the strides."""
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
            n_invalid = [fill((rows, self.features[0], given[0]))]
            return rows if self.kept is None else rows.take(self.kept, axis=1), n_invalid
        planes = np.empty((n_features, n_rows), self._integers or self.dtype)
        outs = np.split(planes.T, np.cumsum(self.widths)[:-1], axis=1)
        each: Any = on_threads if n_threads > 1 else map
        n_invalid = list(each(fill, zip(outs, self.features, given, strict=True)))
        planes = planes if self.kept is None else planes[self.kept]
        rows = np.empty(planes.shape[::-1], self.dtype)
        interleave(planes, rows)
        return rows, n_invalid


def _without_gaps(field: Field, values: np.ndarray) -> tuple[np.ndarray, int]:
    """A column with NaN for netCDF's fill and outside its valid range, and the count of the latter."""
    if values.dtype in (np.float32, np.float64) and (unwritten := values == NETCDF_FILL).any():
        values = np.where(unwritten, np.nan, values)
    if field.valid is None or values.dtype.kind not in "iuf":
        return values, 0
    values = values.astype(np.result_type(values, np.float32))
    return values, mask_invalid(values, field.valid)


def _as_column(name: str, field: Field, values: np.ndarray) -> np.ndarray:
    """Return the values of `weights` or `truth` in the form that blocks hold, or refuse them."""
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
    """Read a region's strings a few chunks at a time. Until they are shared, they may outweigh its rows."""
    cuts = [region.get(dim, slice(0, size)) for dim, size in field.sizes.items()]
    values: Any = np.empty([cut.stop - cut.start for cut in cuts], object)
    layout = field.pieces(values.shape)
    for piece in map(layout.region, range(layout.n_blocks)):
        moved = (
            slice(cut.start + at.start, cut.start + at.stop) for cut, at in zip(cuts, piece, strict=True)
        )
        values[*piece, ...] = _shared_strings(field.values(dict(zip(field.dims, moved, strict=True))))
    return values


def _shared_strings(values: np.ndarray) -> np.ndarray:
    """Return strings of which equal ones are one object, so that a row costs a pointer. Missing is empty."""
    from pandas import factorize

    codes, distinct = factorize(values.astype(object, copy=False).ravel())
    return np.array([*map(str, distinct), ""], object)[codes].reshape(values.shape)
