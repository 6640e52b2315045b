"""Arrays that lie in files: how they are chunked, joined, and copied to a store a slab at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import prod
from typing import Any, Self

import numpy as np

from dclust.data.catalogue import cf_decoding
from dclust.data.catalogue.valid_range import VALID, mask_invalid, valid_limits
from dclust.data.output.new_stores import CHUNK_BYTES, chunk_rows, create_array
from dclust.engine.context import local_threads
from dclust.engine.layout import MAX_BLOCK_BYTES, Layout
from dclust.engine.threads import on_threads

Region = tuple[slice, ...]

CODING = (*cf_decoding.MASKS, *cf_decoding.PACKING, *VALID)
_SMALLEST_CHUNK_BYTES = 2**18
_SLAB_BYTES, _LARGEST_SLAB_BYTES = 2**24, 2**28
_TEXT_BYTES = 64
# Starting processes takes about as long as inflating this much.
_PROCESS_BYTES = 2**29


@dataclass(frozen=True)
class LazyArray:
    """An array whose values are read from its files on demand."""

    dims: tuple[str, ...]  # or none, if they have no names
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Region], np.ndarray]
    grain: tuple[int, ...]  # the shape of the pieces that the files can only decode whole
    attrs: dict[str, Any] = field(default_factory=dict)
    is_serial: bool = False  # whether it is compressed in HDF5, which inflates on one thread per process

    @classmethod
    def of(cls, dims: Sequence[str], values: Any, attrs: Mapping[str, Any]) -> Self:
        """Wrap values that are in memory already."""
        values = np.asarray(values)
        return cls(
            tuple(dims), values.shape, values.dtype, values.__getitem__, (1,) * values.ndim, dict(attrs)
        )

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize if self.dtype.kind in "biufc" else _TEXT_BYTES

    def values(self) -> np.ndarray:
        return np.asarray(self.read(tuple(slice(0, size) for size in self.shape)))

    def with_first_axis(self, dim: str) -> Self:
        """The array with a new first axis, of length one."""
        read = self.read
        return replace(
            self,
            dims=(dim, *self.dims),
            shape=(1, *self.shape),
            grain=(1, *self.grain),
            read=lambda region: np.asarray(read(region[1:]))[None],
        )

    def unpacked(self, dtype: np.dtype) -> Self:
        """The array in its physical units, with NaN for what is missing or invalid."""
        read, fills = self.read, cf_decoding.default_fill(self.attrs, self.dtype)
        coding = cf_decoding.with_masks(self.attrs, self.dtype, [] if "_FillValue" in self.attrs else fills)
        limits = valid_limits("An array", coding, self.dtype)

        def decoded(region: Region) -> np.ndarray:
            values = cf_decoding.decode(read(region), coding).astype(dtype)
            if limits:
                mask_invalid(values, limits)
            return values

        attrs = {key: value for key, value in self.attrs.items() if key not in CODING}
        return replace(self, dtype=dtype, read=decoded, attrs=attrs)


def is_same(one: Any, other: Any) -> bool:
    """Whether two attributes or arrays are equal, with NaN equal to itself."""
    one, other = np.asarray(one), np.asarray(other)
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def joined(parts: Sequence[LazyArray], axis: int) -> LazyArray:
    """Concatenate arrays. If their nodata or packing differ they are unpacked, since a store has only one."""
    if not all(is_same(part.attrs.get(key), parts[0].attrs.get(key)) for part in parts for key in CODING):
        dtype = np.result_type(*(cf_decoding.working_dtype(part.dtype, part.attrs) for part in parts))
        parts = [part.unpacked(dtype) for part in parts]
    first, starts = parts[0], [0, *accumulate(part.shape[axis] for part in parts)]
    readers = [part.read for part in parts]

    def read(region: Region) -> np.ndarray:
        cut, pieces = region[axis], []
        for reader, start, stop in zip(readers, starts, starts[1:], strict=False):
            if max(start, cut.start) < min(stop, cut.stop):
                own = slice(max(start, cut.start) - start, min(stop, cut.stop) - start)
                pieces.append(reader((*region[:axis], own, *region[axis + 1 :])))
        return np.concatenate(pieces, axis) if pieces[1:] else pieces[0]

    return replace(first, shape=(*first.shape[:axis], starts[-1], *first.shape[axis + 1 :]), read=read)


def table_chunks(array: LazyArray) -> tuple[int, ...]:
    """Chunks of whole rows."""
    if not array.shape or not all(array.shape):
        return array.shape
    return chunk_rows(array.shape[0], prod(array.shape[1:]) * array.item_bytes), *array.shape[1:]


def grid_chunks(array: LazyArray, maps_may_be_rows: bool = False) -> tuple[int, ...]:
    """Chunks for maps, which lie along the last two axes.

    A tile has so few pixels that all their dates and bands fit in a block, and is as deep as makes a chunk.
    If whole maps may be the rows, as days are for weather regimes, a chunk's maps must fit in a block too.
    """
    if len(array.shape) < 2 or not all(array.shape):
        return table_chunks(array)
    *layers, height, width = array.shape
    tall, wide = array.grain[-2:]
    wide = wide if 1 < wide < width and width > 1024 else width
    working_bytes = max(4, array.item_bytes)
    pixels = Layout.over((height * width,), (1,), prod(layers) * working_bytes).block_rows
    pixels = min(pixels, CHUNK_BYTES // array.item_bytes)
    read_at_once = height * width if maps_may_be_rows else max(pixels, tall * wide)
    depth = min(CHUNK_BYTES // (pixels * array.item_bytes), MAX_BLOCK_BYTES // (read_at_once * working_bytes))
    deep: list[int] = []
    for size in reversed(layers):
        deep.insert(0, _even(size, depth // prod(deep)))
    if deep != layers:
        pixels = max(pixels, _SMALLEST_CHUNK_BYTES // (prod(deep) * array.item_bytes))
    columns = min(wide, pixels)
    rows = min(height, pixels // columns)
    # Chunks that straddle the file's own would have those decoded twice.
    rows = rows - rows % tall if rows >= tall else _even(tall, rows)
    return *deep, rows, columns


def _even(size: int, most: int) -> int:
    """The length of equal cuts of `size`, as near below `most` as can be."""
    return -(-size // -(-size // max(1, most)))


def copy_arrays(
    group: Any, arrays: Mapping[str, LazyArray], chunks_of: Callable[[LazyArray], tuple[int, ...]]
) -> None:
    """Create the arrays in a Zarr group and fill them, on all cores. Each core holds one slab at a time."""
    on_thread: list[Any] = []
    in_process: list[Any] = []
    is_large = sum(prod(a.shape) * a.item_bytes for a in arrays.values() if a.is_serial) > _PROCESS_BYTES
    for name, array in arrays.items():
        target = create_array(
            group, name, array.dims, array.shape, array.dtype, chunks_of(array), **_metadata(array)
        )
        tasks = [(array.read, target, region) for region in _slabs(array, target.chunks)]
        (in_process if is_large and array.is_serial else on_thread).extend(tasks)
    on_threads(lambda task: _copy(*task), on_thread)
    if in_process:
        from joblib import Parallel, delayed

        Parallel(local_threads())(delayed(_copy)(*task) for task in in_process)


def _copy(read: Callable[[Region], np.ndarray], target: Any, region: Region) -> None:
    target[region] = read(region)


def _slabs(array: LazyArray, chunks: tuple[int, ...]) -> list[Region]:
    """Regions of whole chunks, which cover a piece of the file's if memory allows."""
    if not array.shape or not all(array.shape):
        return [] if array.shape else [()]
    counts = [-(-min(g, size) // c) for g, size, c in zip(array.grain, array.shape, chunks, strict=True)]
    chunk_bytes = prod(chunks) * array.item_bytes
    for axis in range(len(counts)):
        excess = -(-prod(counts) * chunk_bytes // _LARGEST_SLAB_BYTES)
        counts[axis] = max(1, counts[axis] // excess)
    # Small slabs are gathered, since each opens its files anew.
    wanted = min(_SLAB_BYTES, prod(array.shape) * array.item_bytes // local_threads())
    for axis in reversed(range(len(counts))):
        n_chunks = -(-array.shape[axis] // chunks[axis])
        counts[axis] = min(n_chunks, counts[axis] * max(1, wanted // (prod(counts) * chunk_bytes)))
    layout = Layout(array.shape, tuple(count * size for count, size in zip(counts, chunks, strict=True)))
    return [layout.region(index) for index in range(layout.n_blocks)]


def as_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes in the types that JSON has."""
    return {key: _plain(np.asarray(value).tolist()) for key, value in attrs.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def _metadata(array: LazyArray) -> dict[str, Any]:
    """The attributes and the fill value. xarray looks for nodata in the one, and GDAL in the other."""
    attrs = as_json(array.attrs)
    if (nodata := attrs.pop("_FillValue", None)) is None or array.dtype.kind not in "iuf":
        return {"attributes": attrs}
    from xarray.backends.zarr import FillValueCoder

    return {
        "attributes": attrs | {"_FillValue": FillValueCoder.encode(nodata, array.dtype)},
        "fill_value": nodata,
    }
