"""An array with named dimensions, of which some positions are picked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dclust.data.catalogue.cf_decoding import decode, decode_into, is_coded, is_packed
from dclust.data.catalogue.valid_range import Limits
from dclust.data.chunks.csr import SparseRows
from dclust.data.chunks.nullable import NullableArray
from dclust.data.chunks.picks import UNMATCHED, Pick, as_index, as_pick, touched
from dclust.data.chunks.stored_array import Absence, StoredArray
from dclust.engine.layout import Layout
from dclust.errors import InputError

Region = Mapping[str, slice]

_TEXT_BYTES = 1024  # that a string may take, with its copies, while it is read or written


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    axes: tuple[str, ...]  # the name of each of the array's axes
    array: Any  # stored, or a NumPy or Dask array
    attrs: dict[str, Any] = field(default_factory=dict)  # as `cf_decoding.with_masks` leaves them
    named: bool = True  # whether the axes came with their names
    categories: np.ndarray | None = None  # what the values stand for, if they are codes
    picks: Mapping[str, Pick] = field(default_factory=dict)
    dropped: frozenset[str] = frozenset()  # axes of which one position was picked, and that are no more
    valid: Limits | None = None  # a reader takes decoded values outside these as missing

    @property
    def is_stored(self) -> bool:
        return isinstance(self.array, StoredArray | SparseRows | NullableArray)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.axes if axis not in self.dropped)

    @property
    def sizes(self) -> dict[str, int]:
        return {dim: len(self.pick(dim)) for dim in self.dims}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def is_numeric(self) -> bool:
        return self.categories is None and self.array.dtype.kind in "biuf"

    @property
    def is_boolean(self) -> bool:
        """Whether it holds booleans. xarray may store them as bytes, with an attribute that says so."""
        return self.array.dtype.kind == "b" or self.attrs.get("dtype") == "bool"

    @property
    def kind(self) -> str:
        """What it holds, in a word."""
        if self.categories is not None:
            return "categories"
        return "text" if self.array.dtype.kind in "OSUT" else str(self.array.dtype)

    def means_missing(self, stored: Any) -> bool:
        return bool(stored != stored or stored in self.attrs.get("missing_value", ()))

    def pick(self, axis: str) -> Pick:
        return self.picks[axis] if axis in self.picks else range(self.array.shape[self.axes.index(axis)])

    def chunk_size(self, dim: str) -> int:
        """Return how many picked positions a chunk holds."""
        if not hasattr(self.array, "chunksize"):
            return 1
        pick, step = self.pick(dim), self.array.chunksize[self.axes.index(dim)]
        return step if isinstance(pick, range) else -(-len(pick) // len(touched(pick, step)))

    def pieces(self, shape: tuple[int, ...]) -> Layout:
        """Cut a part of this shape into as many chunks as may be decoded at once."""
        item_bytes = max(self.array.dtype.itemsize, _TEXT_BYTES * (self.kind == "text"))
        return Layout.over(shape, tuple(map(self.chunk_size, self.dims)), item_bytes)

    @cached_property
    def runs_along(self) -> str:
        """The dimension along which values lie side by side, in runs worth copying whole if there are any."""
        if not isinstance(self.array, StoredArray):
            return self.dims[-1]
        axes = [self.axes[number] for number in self.array.encoding.codec.axes]
        dims = [axis for axis in reversed(axes) if axis in self.dims]
        return next((dim for dim in dims if self.chunk_size(dim) > 1), dims[0])

    def picked(self, picks: Mapping[str, Pick], dropped: Collection[str]) -> Self:
        """Return the field cut down to some of the positions that are picked already."""
        chosen = {axis: picks[axis] for axis in self.axes if axis in picks}
        for axis, order in self.picks.items():
            positions = np.asarray(order)[as_index(picks.get(axis, range(len(order))))]
            if n_unmatched := np.count_nonzero(positions == UNMATCHED):
                raise InputError(
                    f"{self.name} has coordinates of its own, which lack {n_unmatched:,} of the table's "
                    f"{len(positions):,} along {axis}. Put the arrays on one grid, or select what they share."
                )
            chosen[axis] = as_pick(positions)
        return replace(self, picks=chosen, dropped=frozenset(dropped))

    def watched(self, growing: Collection[str], absence: Absence) -> Self:
        """Return the field with its chunks listed, so that a later read notices if they have changed."""
        if not self.is_stored:
            return self
        numbers = [number for number, axis in enumerate(self.axes) if axis in growing]
        return replace(self, array=self.array.watched(list(map(self.pick, self.axes)), numbers, absence))

    def exact(self) -> Self:
        """Return the field with plain integers left unmasked. As floats, ids and times would lose digits."""
        unmasked = {key: value for key, value in self.attrs.items() if key != "missing_value"}
        is_plain = self.array.dtype.kind in "iu" and not is_packed(self.attrs)
        return replace(self, attrs=unmasked) if is_plain else self

    def loaded(self) -> Self:
        """Return the field with its picked values in memory."""
        return replace(self, axes=self.dims, array=self.raw(), picks={}, dropped=frozenset())

    def raw(self, region: Region | None = None) -> np.ndarray:
        """Return the values as they are stored."""
        if not self.is_stored:
            return np.asarray(self.sliced(region))
        return self._read(region or {})[0]

    def values(self, region: Region | None = None, times: bool = False) -> np.ndarray:
        """Return the values in their own units, with NaN for missing numbers."""
        values, missing = self._read(region or {}) if self.is_stored else (self.raw(region), None)
        values = self.decoded(values, times)
        blank = "" if values.dtype.kind in "OU" else np.nan
        return values if missing is None else np.where(missing, blank, values)

    def at(self, places: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the values at scattered points, given an array of places along each dimension."""
        shape = next(iter(places.values())).shape
        if len(self.dims) == 1:
            (dim,) = self.dims
            wanted, back = np.unique(places[dim], return_inverse=True)
            pick = self.pick(dim)
            positions = wanted + pick.start if isinstance(pick, range) else pick[wanted]
            return replace(self, picks={**self.picks, dim: positions}).values(times=True)[back].reshape(shape)
        points = ({d: slice(places[d][i], places[d][i] + 1) for d in self.dims} for i in np.ndindex(shape))
        return np.concatenate([self.values(point, times=True).ravel() for point in points]).reshape(shape)

    def decoded(self, values: np.ndarray, times: bool = False) -> np.ndarray:
        if self.categories is not None:
            # A code of -1, which is no category, finds the last entry.
            return np.append(self.categories, np.nan if self.categories.dtype.kind in "iuf" else "")[values]
        if values.dtype.kind == "S":
            return np.strings.decode(values, "utf-8", "replace")
        if values.dtype == object and bytes in map(type, values.flat):  # `str` would make b"" a class
            return np.vectorize(_as_text, [object])(values)
        return decode(values, self.attrs, times)

    def read_into(self, region: Region, out: np.ndarray, n_threads: int) -> None:
        """Put the `values` into an array of any type that holds them, without a copy if it can."""
        if is_packed(self.attrs) or (is_coded(self.attrs) and self.array.dtype.kind != "f"):
            stored, missing = self._read(region, None, n_threads)
            decode_into(stored, self.attrs, out)
        else:
            missing = self._read(region, out, n_threads)[1]
            for value in self.attrs.get("missing_value", ()):
                np.copyto(out, np.nan, where=out == value)
        if missing is not None:
            out[missing] = np.nan

    def sliced(self, region: Region | None = None) -> Any:
        """Return the picked part of a NumPy or Dask array."""
        array = self.array
        for number, pick in reversed(list(enumerate(self._picks(region or {})))):
            index = int(pick[0]) if self.axes[number] in self.dropped else as_index(pick)
            array = array[(slice(None),) * number + (index, ...)]
        return array

    def _picks(self, region: Region) -> list[Pick]:
        return [self.pick(axis)[region.get(axis, slice(None))] for axis in self.axes]

    def _read(
        self, region: Region, out: np.ndarray | None = None, n_threads: int = 1
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a region's stored values, and where absent chunks make them missing, if anywhere."""
        if out is None:
            picks = zip(self.axes, self._picks(region), strict=True)
            out = np.empty([len(pick) for axis, pick in picks if axis in self.dims], self.array.dtype)
        gone = [number for number, axis in enumerate(self.axes) if axis in self.dropped]
        missing = self._fill(region, np.expand_dims(out, tuple(gone)), n_threads)
        return out, None if missing is None else missing.reshape(out.shape)

    def _fill(self, region: Region, out: np.ndarray, n_threads: int) -> np.ndarray | None:
        return self.array.read(self._picks(region), out, n_threads)


def _as_text(value: Any) -> Any:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def arranged(values: Any, dims: Sequence[str], order: Sequence[str]) -> Any:
    """Return a view with its dimensions in another order, and of length one along those that it lacks."""
    values = values.transpose([dims.index(dim) for dim in order if dim in dims])
    return values[(*(slice(None) if dim in dims else None for dim in order), ...)]
