"""What an array's objects were when it was opened, so that no result mixes two versions.

An object whose stamp differs has changed, with two exceptions. An append rewrites the last, partly filled
chunks, and xarray's append also rewrites the arrays that do not grow. Such objects are *guarded*: before
any row is used, their chunks are pinned by digest, and from then on the digests decide.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

import numpy as np

from dclust.data.chunks.picks import Pick, touched
from dclust.data.storage.objects import ABSENT
from dclust.data.storage.retries import retrying
from dclust.errors import InputError

if TYPE_CHECKING:
    from dclust.data.chunks.stored_array import Cell, StoredArray

# Each is listed at the start and the end of a run, and its stamp goes to every worker.
MAX_OBJECTS = 20_000_000


@dataclass(eq=False)
class Versions:
    chunks: list[np.ndarray]  # the numbers of the chunks in use, along each axis
    numbers: list[np.ndarray]  # likewise of the objects, which are shards or chunks
    growing: tuple[int, ...]
    stamps: np.ndarray = field(init=False)  # one for each object in use
    digests: "dict[Cell, int]" = field(default_factory=dict)
    token: int = field(default_factory=lambda: uuid4().int)  # tells this opening from every other

    @classmethod
    def listed(cls, array: "StoredArray", picks: Sequence[Pick], growing: Sequence[int]) -> Self:
        sizes = zip(picks, array.encoding.object_shape, strict=True)
        if (count := prod(-(-len(pick) // size) for pick, size in sizes)) > MAX_OBJECTS:
            raise InputError(
                f"{array.path or 'The array'} has {count:,} chunks in use, and the limit is {MAX_OBJECTS:,}. "
                "Select a part, or store it in larger chunks or in shards."
            )
        chunks, numbers = (
            [np.array(touched(pick, step), np.int64) for pick, step in zip(picks, shape, strict=True)]
            for shape in (array.chunksize, array.encoding.object_shape)
        )
        versions = cls(chunks, numbers, tuple(growing))
        versions.stamps = retrying(versions._current, array)
        return versions

    def cells(self, mask: np.ndarray | None = None) -> "Iterator[Cell]":
        if mask is None:
            return product(*(along.tolist() for along in self.numbers))
        return (tuple(int(n[i]) for n, i in zip(self.numbers, at, strict=True)) for at in np.argwhere(mask))

    def first_absent(self) -> "Cell | None":
        return next(self.cells(self.stamps == ABSENT), None)

    def guarded(self, array: "StoredArray") -> np.ndarray:
        mask = np.full(self.stamps.shape, not self.growing)
        for axis in self.growing:
            overhangs = (self.numbers[axis] + 1) * array.encoding.object_shape[axis] > array.shape[axis]
            mask[(slice(None),) * axis + (overhangs,)] = True
        return mask

    def digests_of(self, array: "StoredArray", cell: "Cell") -> "dict[Cell, int]":
        """Read one object, which verifies it, and return the digests of its chunks."""
        sizes = zip(self.chunks, array.chunksize, array.encoding.object_shape, cell, strict=True)
        wanted = [along[along * step // size == number].tolist() for along, step, size, number in sizes]
        found = array.fetch(wanted)
        return {chunk: _digest(array, key, chunk, data, verified=True) for key, chunk, data in found}

    def verify(self, array: "StoredArray", cell: "Cell", stamp: int, found: "dict[Cell, Any]") -> None:
        """Raise unless the chunks just read from an object are as they were."""
        at = tuple(along.searchsorted(number) for along, number in zip(self.numbers, cell, strict=True))
        if stamp == self.stamps[at]:
            return
        key = array.key(cell)
        if not self.guarded(array)[at]:
            same = False
        elif self.digests:
            same = all(
                self.digests[chunk] == _digest(array, key, chunk, data) for chunk, data in found.items()
            )
        else:
            same = stamp != ABSENT and (not self.growing or _has_grown(array))
        if not same:
            raise array.changed(key)

    def check(self, array: "StoredArray") -> None:
        different = retrying(self._current, array) != self.stamps
        for cell in self.cells(different & ~self.guarded(array)):
            raise array.changed(array.key(cell))
        for cell in self.cells(different):
            self.digests_of(array, cell)

    def _current(self, array: "StoredArray") -> np.ndarray:
        stamps = array.objects.stamps(array.path, map(array.key, self.cells()))
        return np.fromiter(stamps, np.uint32).reshape([len(along) for along in self.numbers])


def _digest(array: "StoredArray", key: str, chunk: "Cell", data: Any, verified: bool = False) -> int:
    """Return a checksum of the part of a chunk that lay within the array when it was opened."""
    from numcodecs import CRC32C

    extent = [size - at * step for size, at, step in zip(array.shape, chunk, array.chunksize, strict=True)]
    if all(size >= step for size, step in zip(extent, array.chunksize, strict=True)):
        return 0 if data is None else CRC32C.checksum(np.frombuffer(data, np.uint8))
    if data is None:
        values = np.full(array.chunksize, array.encoding.fill, array.dtype)
    else:
        values = array.decode_for_later(key, chunk, data) if verified else array.decode(key, data)
    values = values[tuple(map(slice, extent))].astype(array.dtype, copy=False)
    if values.dtype == object:
        return CRC32C.checksum(repr(values.tolist()).encode())
    return CRC32C.checksum(values.ravel().view(np.uint8))


def _has_grown(array: "StoredArray") -> bool:
    name = ".zarray" if array.encoding.metadata.zarr_format == 2 else "zarr.json"
    data, _ = array.objects.read(f"{array.path}/{name}".lstrip("/"))
    return data is not None and tuple(json.loads(bytes(data))["shape"]) > array.shape
