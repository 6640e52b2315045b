"""A derived array, which reads its sources and evaluates its expression for the part that is asked for."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import decode_into, is_packed, working_dtype
from dclust.data.catalogue.date_parts import date_part
from dclust.data.catalogue.fields import Field, Region, arranged
from dclust.data.catalogue.valid_range import mask_invalid
from dclust.data.chunks.picks import Pick
from dclust.data.chunks.stored_array import StoredArray
from dclust.data.table.derived.program import Program, Tile, blanked

Stored = tuple[np.ndarray, np.ndarray | None]  # the values, and where absent chunks make them missing

# A source with up to this many values in a block, such as a coordinate, is decoded once and not by tiles.
_FEW_VALUES = 2**12


class SharedRegion(dict[str, slice]):
    """The region of a block. It keeps what is read for it from arrays that `derive` uses."""

    def __init__(self, cuts: Any = ()) -> None:
        super().__init__(cuts)
        self._found: dict[Hashable, Stored] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def stored(self, field: Field, picks: Sequence[Pick], n_threads: int) -> Stored:
        """Return these positions of a field's array, which only the first call reads."""
        key = id(field.array), picks_key(picks)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._found:
                values = np.empty(list(map(len, picks)), field.array.dtype)
                self._found[key] = values, field.array.read(picks, values, n_threads)
        return self._found[key]


def picks_key(picks: Sequence[Pick]) -> Hashable:
    """Return a value that is equal for equal picks."""
    return tuple(pick if isinstance(pick, range) else pick.tobytes() for pick in picks)


@dataclass(frozen=True, eq=False)
class Source:
    """An array in an expression, or one part of its dates."""

    field: Field
    part: str | None = None

    @property
    def dtype(self) -> np.dtype:
        """The type in which it is computed with. Integers become float64, so they cannot wrap round."""
        stored, attrs = self.field.array.dtype, self.field.attrs
        is_whole = stored.kind in "iu" and "scale_factor" not in attrs
        return np.dtype(np.float64) if self.part or is_whole else working_dtype(stored, attrs)

    def decoded(self, stored: np.ndarray) -> np.ndarray:
        """Return a new array of the values in their own units, with NaN for those that are missing."""
        field = self.field
        if self.part:
            return date_part(field.decoded(stored, times=True), self.part, "derive").astype(np.float64)
        values = np.empty(stored.shape, self.dtype)
        if is_packed(field.attrs):
            decode_into(stored, field.attrs, values)
        else:
            values[...] = stored
            for value in field.attrs.get("missing_value", ()):
                np.copyto(values, np.nan, where=stored == value)
        if field.valid:
            mask_invalid(values, field.valid)
        return blanked(values, may_hold_fill=True) if stored.dtype.kind == "f" else values

    def by_tile(self, stored: np.ndarray, absent: np.ndarray | None) -> Callable[[Tile], np.ndarray]:
        """Return what `Program.run` calls, for values that are arranged like the result."""
        whole = self.decoded(stored) if stored.size <= _FEW_VALUES else None

        def values_in(tile: Tile) -> np.ndarray:
            cut = tuple(part if size > 1 else slice(1) for part, size in zip(tile, stored.shape, strict=True))
            values = self.decoded(stored[cut]) if whole is None else whole[cut].copy()
            if absent is not None:
                values[absent[cut]] = np.nan
            return values

        return values_in


@dataclass(frozen=True, eq=False)
class DerivedArray:
    sizes: Mapping[str, int]
    program: Program
    sources: tuple[Source, ...]  # aligned with each other

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(source.dtype for source in self.sources))

    @property
    def chunksize(self) -> tuple[int, ...]:
        fields = [source.field for source in self.sources]
        return tuple(max(f.chunk_size(dim) for f in fields if dim in f.dims) for dim in self.sizes)

    @property
    def parts(self) -> tuple[StoredArray, ...]:
        fields = [source.field for source in self.sources]
        return tuple(part for field in fields if field.is_stored for part in field.array.parts)

    def fields_at(self, picks: Sequence[Pick]) -> list[Field]:
        """Return the part of each source that gives these positions along each axis."""
        by_dim = dict(zip(self.sizes, picks, strict=True))
        return [source.field.picked(by_dim, ()) for source in self.sources]

    def read(self, picks: Sequence[Pick], out: np.ndarray, n_threads: int, region: SharedRegion) -> None:
        """Fill `out` with the picked values."""
        tiles = []
        for source, field in zip(self.sources, self.fields_at(picks), strict=True):
            if field.is_stored:
                values, absent = region.stored(field, list(map(field.pick, field.axes)), n_threads)
            else:
                values, absent = field.raw(), None
            arrange = partial(arranged, dims=field.dims, order=tuple(self.sizes))
            tiles.append(source.by_tile(arrange(values), None if absent is None else arrange(absent)))
        self.program.run(tiles, out)

    def of_fill_values(self) -> np.ndarray:
        """Return the one value that results where nothing has been written to any source."""
        arrays = [source.field.array for source in self.sources]
        fills = [np.array([array.encoding.fill], array.dtype) for array in arrays]
        return _evaluate(self.program, list(self.sources), self.dtype, *fills)

    def computed(self) -> Any:
        """Return the whole as a Dask array if a source is one, and else as a NumPy array."""
        from dask import array, is_dask_collection

        fields = self.fields_at(list(map(range, self.shape)))
        pieces = [arranged(field.sliced(), field.dims, tuple(self.sizes)) for field in fields]
        bare = [replace(each, field=_without_values(each.field)) for each in self.sources]
        evaluate = partial(_evaluate, self.program, bare, self.dtype)
        if not any(map(is_dask_collection, pieces)):
            return evaluate(*pieces)
        axes = range(len(self.sizes))
        operands = (item for piece in pieces for item in (array.asarray(piece), axes))
        return array.blockwise(evaluate, axes, *operands, meta=np.empty((0,) * len(axes), self.dtype))


def _without_values(field: Field) -> Field:
    return replace(field, array=np.empty(0, field.array.dtype), picks={})


def _evaluate(program: Program, sources: list[Source], dtype: np.dtype, *pieces: np.ndarray) -> np.ndarray:
    out = np.empty(np.broadcast_shapes(*(piece.shape for piece in pieces)), dtype)
    program.run([source.by_tile(piece, None) for source, piece in zip(sources, pieces, strict=True)], out)
    return out


class SharingField(Field):
    """A derived array of a store, or a source of one. Within a block, they read each chunk once in all."""

    @property
    def is_stored(self) -> bool:
        return isinstance(self.array, DerivedArray) or super().is_stored

    def _fill(self, region: Region, out: np.ndarray, n_threads: int) -> np.ndarray | None:
        shared = region if isinstance(region, SharedRegion) else SharedRegion()
        if isinstance(self.array, DerivedArray):
            self.array.read(self._picks(region), out, n_threads, shared)
            return None
        out[...], absent = shared.stored(self, self._picks(region), n_threads)
        return absent
