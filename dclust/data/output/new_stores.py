"""New arrays and stores. A store appears whole or not at all, and replaces nothing unasked."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate, chain, groupby
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from dclust.data.storage.locations import (
    Location,
    check_writable,
    explained,
    is_url,
    join,
    object_store,
    resolve,
    zarr_store,
)
from dclust.data.storage.objects import MARKERS, place_at
from dclust.engine.context import local_threads
from dclust.engine.layout import Layout
from dclust.engine.threads import on_threads
from dclust.errors import InputError

Batch = Mapping[str, np.ndarray]  # some rows of `data`, and perhaps of `truth` and `ids`

CHUNK_BYTES = 4 * 2**20
_SHARES_PER_THREAD = 2
_STAGING = "dclust-new-"


class Stream(NamedTuple):
    """Consecutive rows that can be read apart from the others, such as a file's."""

    n_rows: int
    batches: Callable[[], Iterable[Batch]]


def create_array(
    group: Any,
    name: str,
    dims: Sequence[str],
    shape: Sequence[int],
    dtype: Any,
    chunks: Any = None,
    **more: Any,
) -> Any:
    """Create an array whose every chunk is written with a checksum, so that damage never passes for data."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    dtype = np.dtype(dtype)
    if chunks is None:
        chunks = (
            Layout.over(tuple(shape), (1,) * len(shape), dtype.itemsize).block_shape
            if prod(shape) > 2**20
            else shape
        )
    return group.create_array(
        name,
        shape=tuple(shape),
        dtype=str if dtype.kind in "OTU" else dtype,
        chunks=tuple(max(1, size) for size in chunks),
        dimension_names=tuple(dims) or None,
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
        config={"write_empty_chunks": True},
        **more,
    )


def put_array(group: Any, name: str, dims: Sequence[str], values: Any, **attributes: Any) -> None:
    """Create an array and write all its values."""
    values = np.asarray(values)
    create_array(group, name, dims, values.shape, values.dtype, attributes=attributes)[...] = values


def consolidate(group: Any) -> None:
    """Gather a store's metadata at its root. Without that xarray warns; with it Zarr does, once, here."""
    import zarr

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(group.store)


def check_target(location: Location, force: bool) -> None:
    """Refuse a place where no new store may go. `force` allows that of another Zarr store."""
    location = resolve(location)
    if location.endswith(".zip"):
        raise InputError(f"{location}: a new store is a directory or a URL. Zip it afterwards.")
    check_writable(location)
    if not is_url(location) and Path(location).is_file():
        raise InputError(f"{location} is a file. Choose another place for the store.")
    names = place_at(location).names()
    if names and not any(name in MARKERS or name.startswith(_STAGING) for name in names):
        raise InputError(f"{location} exists and is not a Zarr store, so even --force does not replace it.")
    if not is_url(location) and (os.path.ismount(location) or Path(location).resolve() == Path.cwd()):
        raise InputError(f"{location} is in use, so no store can take its place. Name a new folder in it.")
    if names and not force:
        raise InputError(f"The store {location} exists. Choose another place, or replace it with --force.")


@contextmanager
def new_store(location: Location, force: bool, attributes: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """Give an empty Zarr group to fill, and move it to `location` once it is whole."""
    import zarr

    location = resolve(location)
    check_target(location, force)
    with _staged_remotely(location) if is_url(location) else _staged_locally(location, force) as staging:
        group = zarr.create_group(zarr_store(staging, read_only=False), attributes=dict(attributes or {}))
        yield group
        consolidate(group)


def write_store(
    location: Location,
    batches: Iterable[Batch],
    n_rows: int,
    feature_names: Sequence[str] | None = None,
    force: bool = False,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """Write one stream of rows as a new store."""
    with new_store(location, force, attributes) as group:
        write_rows(group, [Stream(n_rows, lambda: batches)], feature_names)


def write_rows(group: Any, streams: Sequence[Stream], feature_names: Sequence[str] | None = None) -> None:
    """Write the streams' rows one after the other. Each thread holds one batch and one chunk at a time."""
    starts = [0, *accumulate(stream.n_rows for stream in streams)]
    writer = _RowWriter(group, starts[-1])
    # Neighbouring streams go to one thread, so that small ones still make up whole chunks.
    n_shares = _SHARES_PER_THREAD * local_threads()
    by_share = groupby(range(len(streams)), lambda number: starts[number] * n_shares // max(1, starts[-1]))

    def write(numbers: list[int]) -> None:
        batches = chain.from_iterable(streams[number].batches() for number in numbers)
        try:
            writer.write(batches, starts[numbers[0]], starts[numbers[-1] + 1])
        except BaseException:
            writer.is_abandoned = True  # or the error would wait for the other threads' whole shares
            raise

    on_threads(write, [list(numbers) for _, numbers in by_share])
    if feature_names is not None:
        put_array(group, "feature", ["feature"], np.array(feature_names, object))


class _RowWriter:
    """Lets several threads write ranges of rows to the same arrays, which the first batch defines."""

    def __init__(self, group: Any, n_rows: int) -> None:
        self._group, self._n_rows, self._lock = group, n_rows, Lock()
        self._arrays: dict[str, Any] = {}
        self.is_abandoned = False

    def write(self, batches: Iterable[Batch], start: int, stop: int) -> None:
        waiting: list[Batch] = []
        end = start
        for batch in batches:
            with self._lock:
                self._arrays = self._arrays or _create_arrays(self._group, batch, self._n_rows)
            step, first = self._arrays["data"].chunks[0], end
            last = first + len(batch["data"])
            if last > stop or self.is_abandoned:
                break
            while end < last:
                cut = slice(end - first, min(last, end - end % step + step) - first)
                waiting.append({name: values[cut] for name, values in batch.items()})
                end = first + cut.stop
                if end % step == 0 or end == stop:
                    # A part of a chunk is read, changed and rewritten, and another thread has the rest.
                    with self._lock if end - start < step else nullcontext():
                        self._put(waiting, slice(start, end))
                    start, waiting = end, []
        else:
            if end == stop:
                return
        if not self.is_abandoned:
            raise InputError("A file changed while it was being read. Nothing was stored.")

    def _put(self, parts: list[Batch], rows: slice) -> None:
        for name, array in self._arrays.items():
            array[rows] = np.concatenate([part[name] for part in parts]) if parts[1:] else parts[0][name]


def chunk_rows(n_rows: int, row_bytes: int) -> int:
    """The rows in a chunk of a table: a few megabytes, or fewer if threads would otherwise lack blocks."""
    return min(Layout.over((n_rows,), (1,), row_bytes).block_rows, max(1, CHUNK_BYTES // max(1, row_bytes)))


def row_dims(n_axes: int) -> list[str]:
    """The names of the axes of a table's array."""
    return ["row", "feature"][:n_axes] if n_axes < 3 else [f"dim_{number}" for number in range(n_axes)]


def _create_arrays(group: Any, batch: Batch, n_rows: int) -> dict[str, Any]:
    step = chunk_rows(n_rows, prod(batch["data"].shape[1:]) * batch["data"].itemsize)
    arrays = {}
    for name, values in batch.items():
        rest, dims = values.shape[1:], row_dims(values.ndim)
        arrays[name] = create_array(group, name, dims, (n_rows, *rest), values.dtype, (step, *rest))
    return arrays


@contextmanager
def _staged_locally(location: str, force: bool) -> Iterator[str]:
    """Give a hidden folder beside `location`, and rename it to that on success."""
    target = Path(location).resolve()
    staging, old = (target.with_name(f".{target.name}.{kind}-{uuid4().hex[:8]}") for kind in ("new", "old"))
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot create {location}: {error.strerror}.") from None
    try:
        yield str(staging)
        check_target(location, force)  # something may have been put there since
        if target.exists():
            target.rename(old)
        try:
            staging.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _staged_remotely(location: str) -> Iterator[str]:
    """Give a prefix under `location`, and move its objects up on success.

    Objects cannot be swapped at once, so the root's metadata goes first and comes last.
    The old store is touched only once the new is whole beside it, and that stays until all of it is copied.
    """
    store, folder = object_store(location), _STAGING + uuid4().hex[:8]

    def keys(prefix: str = "") -> list[str]:
        found = place_at(join(location, prefix)).sizes()
        return sorted((prefix + key for key in found), key=lambda key: key.count("/"))

    with explained(location):
        old = keys()
        try:
            yield join(location, folder)
            new = keys(f"{folder}/")
        except BaseException:
            store.delete(keys(f"{folder}/"))
            raise
    try:
        with explained(location):
            for key in old:
                store.delete(key)
            for key in reversed(new):
                store.copy(key, key.removeprefix(f"{folder}/"))
    except OSError as error:
        raise OSError(
            f"The new store is whole at {join(location, folder)}, but could not be moved into place. "
            f"Use it there, or try again with --force. {error}"
        ) from None
    with explained(location):
        store.delete(new)
