"""A Zarr array, read chunk by chunk, so that an absent, damaged or changed chunk is noticed and named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from math import prod
from typing import Any, Literal, Self

import numpy as np

from dclust.data.chunks.chunk_cache import chunk_cache
from dclust.data.chunks.codecs import Codec, Encoding
from dclust.data.chunks.picks import Pick, cuts, is_slices, outer
from dclust.data.chunks.versions import Versions
from dclust.data.storage.objects import Objects
from dclust.engine.threads import on_threads
from dclust.errors import InputChangedError, InputError

Cell = tuple[int, ...]
Absence = Literal["fill", "missing"] | None

_NO_CHUNK = 2**64 - 1  # in a shard's index
_CHECKSUM_BYTES = 4
# Chunks of a shard that lie this close are fetched with one request.
_GAP_BYTES = 2**16
_SHARD_ATTEMPTS = 3
# Smaller chunks spend their time in Python, where threads would only take turns.
_THREADED_BYTES = 2**15


@dataclass(frozen=True, eq=False)
class StoredArray:
    objects: Objects
    path: str
    encoding: Encoding
    absence: Absence = "fill"  # what an absent chunk means; None refuses it
    versions: Versions | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.encoding.shape

    @property
    def dtype(self) -> np.dtype:
        return self.encoding.dtype

    @property
    def chunksize(self) -> tuple[int, ...]:
        return self.encoding.chunk_shape

    @property
    def chunk_bytes(self) -> int:
        return self.encoding.codec.n_bytes

    @property
    def parts(self) -> tuple["StoredArray", ...]:
        return (self,)

    def key(self, cell: Cell) -> str:
        return f"{self.path}/{self.encoding.metadata.encode_chunk_key(cell)}".lstrip("/")

    def watched(self, picks: Sequence[Pick], growing: Sequence[int], absence: Absence) -> Self:
        """Return the array as it is now: later reads of these positions raise if they find it otherwise.

        Rows may still be appended along the axes in `growing`.
        """
        array = replace(self, absence=absence, versions=Versions.listed(self, picks, growing))
        if absence is None and array.versions and (cell := array.versions.first_absent()) is not None:
            raise self._ambiguous(self.key(cell))
        return array

    def read(self, picks: Sequence[Pick], out: np.ndarray, n_threads: int = 1) -> np.ndarray | None:
        """Fill `out` with the picked values. Returns where absent chunks make them missing, if anywhere."""
        plans = [cuts(pick, step) for pick, step in zip(picks, self.chunksize, strict=True)]
        whole = tuple(slice(0, step) for step in self.chunksize)
        absent = []

        def place(chunk: tuple[str, Cell, Any]) -> None:
            key, cell, data = chunk
            parts = [plan[number] for plan, number in zip(plans, cell, strict=True)]
            source, target = outer([part[0] for part in parts]), outer([part[1] for part in parts])
            if data is None:
                if self.absence is None:
                    raise self._ambiguous(f"{cell} in the shard {key}" if self.encoding.index_codec else key)
                out[target] = self.encoding.fill
                absent.append(target)
            elif self.versions and (values := chunk_cache.get((self.versions.token, cell))) is not None:
                out[target] = values[source]
            elif is_slices(source + target) and source == whole:
                room = out[(*target, ...)]
                if (values := self.decode(key, data, out=room)) is not room:
                    room[...] = values
            else:
                out[target] = self.decode_for_later(key, cell, data)[source]

        chunks = self.fetch([list(plan) for plan in plans])
        if n_threads > 1 and self.chunk_bytes >= _THREADED_BYTES:
            while batch := list(islice(chunks, 8 * n_threads)):
                on_threads(place, batch)
        for chunk in chunks:
            place(chunk)
        if not absent or self.absence != "missing":
            return None
        missing = np.zeros(out.shape, bool)
        for target in absent:
            missing[target] = True
        return missing

    def fetch(self, numbers: Sequence[Sequence[int]]) -> Iterator[tuple[str, Cell, Any]]:
        """Yield the key, cell and bytes (None if absent) of the chunks with these numbers along each axis."""
        groups: list[dict[int, list[int]]] = [{} for _ in numbers]
        sizes = zip(self.encoding.object_shape, self.chunksize, strict=True)
        for group, along, (size, step) in zip(groups, numbers, sizes, strict=True):
            for number in along:
                group.setdefault(number * step // size, []).append(number)

        def fetch_object(cell: Cell) -> list[tuple[str, Cell, Any]]:
            key = self.key(cell)
            if self.encoding.index_codec is None:
                data, stamp = self.objects.read(key)
                found = {cell: data}
            else:
                wanted = product(*(group[number] for group, number in zip(groups, cell, strict=True)))
                found, stamp = self._from_shard(key, list(wanted), self.encoding.index_codec)
            if self.versions is not None:
                self.versions.verify(self, cell, stamp, found)
            return [(key, *item) for item in found.items()]

        for chunks in self.objects.map(fetch_object, product(*groups)):
            yield from chunks

    def has_absent_chunks(self, most_objects: int) -> bool:
        """Return whether any object is absent, or any chunk in the first `most_objects` shards."""
        versions = Versions.listed(self, [range(size) for size in self.shape], ())
        if versions.first_absent() is not None:
            return True
        if (codec := self.encoding.index_codec) is None:
            return False
        n_chunks = list(map(len, versions.chunks))
        for cell in islice(versions.cells(), most_objects):
            index, _ = self._index(self.key(cell), codec)
            used = tuple(slice(n - at * per) for n, at, per in zip(n_chunks, cell, codec.shape, strict=False))
            if index is None or (index[used] == _NO_CHUNK).any():
                return True
        return False

    def decode(self, key: str, data: Any, codec: Codec | None = None, out: Any = None) -> np.ndarray:
        if not len(data):
            raise self._damaged(key, "it is empty")
        try:
            return (codec or self.encoding.codec)(data, out)
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own
            raise self._damaged(key, str(error)) from None

    def decode_for_later(self, key: str, cell: Cell, data: Any) -> np.ndarray:
        """Decode a chunk, and cache it for the read of its rest, which still fetches it to see a change."""
        values = self.decode(key, data)
        # What was not compressed costs nothing to decode again, and would hold on to a whole shard.
        if self.versions and not np.may_share_memory(values, np.frombuffer(data, np.uint8)):
            chunk_cache.put((self.versions.token, cell), values)
        return values

    def _index(self, key: str, codec: Codec) -> tuple[np.ndarray | None, int]:
        size = 8 * prod(codec.shape) + _CHECKSUM_BYTES * len(codec.steps)
        data, stamp = self.objects.read(key, *((0, size) if self.encoding.index_first else (-size, None)))
        return None if data is None else self.decode(key, data, codec), stamp

    def _from_shard(self, key: str, cells: list[Cell], codec: Codec) -> tuple[dict[Cell, Any], int]:
        # An append may replace the shard between the reads of its index and of its chunks.
        for _ in range(_SHARD_ATTEMPTS):
            found: dict[Cell, Any] = dict.fromkeys(cells)
            index, stamp = self._index(key, codec)
            if index is None:
                return found, stamp
            places = index[tuple((np.array(cells) % codec.shape[:-1]).T)].tolist()
            present = [
                (at, at + size, c) for (at, size), c in zip(places, cells, strict=True) if at != _NO_CHUNK
            ]
            for run in _runs(sorted(present)):
                start, stop = run[0][0], max(end for _, end, _ in run)
                data, again = self.objects.read(key, start, stop)
                if again != stamp:
                    break
                if len(data) < stop - start:
                    raise self._damaged(key, "it is shorter than its index says")
                view = memoryview(data)
                found.update((cell, view[at - start : end - start]) for at, end, cell in run)
            else:
                return found, stamp
        raise self.changed(key)

    def changed(self, key: str) -> InputChangedError:
        return InputChangedError(
            f"The input changed after it was opened: the chunk {key} of {self.objects.location} is not what "
            "it was. Run again, or open the table again, once the writer has finished."
        )

    def _damaged(self, key: str, reason: str) -> InputError:
        return InputError(
            f"The chunk {key} of {self.objects.location} is truncated or damaged ({reason[:200]}). "
            "Write or copy it again."
        )

    def _ambiguous(self, chunk: str) -> InputError:
        return InputError(
            f"The chunk {chunk} of {self.objects.location} is absent. Either it was never written, or its "
            f"values all equal the fill value, {self.encoding.fill}, and the writer skipped it. Set "
            f'absent_chunks = "fill" to read it as {self.encoding.fill}, or "missing" to leave its rows out.'
        )


def _runs(chunks: list[tuple[int, int, Cell]]) -> list[list[tuple[int, int, Cell]]]:
    runs: list[list[tuple[int, int, Cell]]] = []
    for chunk in chunks:
        if not runs or chunk[0] - runs[-1][-1][1] > _GAP_BYTES:
            runs.append([])
        runs[-1].append(chunk)
    return runs
