"""New arrays and stores. A store appears whole or not at all, and replaces nothing unasked."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any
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
from dclust.data.storage.objects import MARKERS
from dclust.engine.layout import Layout
from dclust.errors import InputError

Batch = Mapping[str, np.ndarray]  # some rows of `data`, and perhaps of `truth` and `ids`

_CHUNK_BYTES = 4 * 2**20
_STAGING = "dclust-new-"


def create_array(
    group: Any,
    name: str,
    dims: Sequence[str],
    shape: Sequence[int],
    dtype: Any,
    chunks: Any = None,
    **more: Any,
) -> Any:
    """Every chunk is written and has a checksum, so that a lost or damaged one is never taken for data."""
    from zarr.codecs import BloscCodec, Crc32cCodec
    from zarr.errors import ContainsArrayError

    dtype = np.dtype(dtype)
    if chunks is None:
        chunks = (
            Layout.over(tuple(shape), (1,) * len(shape), dtype.itemsize).block_shape
            if prod(shape) > 2**20
            else shape
        )
    try:
        return group.create_array(
            name,
            shape=tuple(shape),
            dtype=str if dtype.kind in "OTU" else dtype,
            chunks=tuple(max(1, size) for size in chunks),
            dimension_names=tuple(dims),
            compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
            config={"write_empty_chunks": True},
            **more,
        )
    except ContainsArrayError:
        # An earlier attempt made it. It is written over and never deleted, because attempts may overlap.
        if (earlier := group[name]).shape != tuple(shape):
            raise
        return earlier.with_config({"write_empty_chunks": True})


def put_array(group: Any, name: str, dims: Sequence[str], values: Any, **attributes: Any) -> None:
    values = np.asarray(values)
    create_array(group, name, dims, values.shape, values.dtype, attributes=attributes)[...] = values


def consolidate(group: Any) -> None:
    """Without consolidated metadata xarray warns; with it Zarr does, once, here."""
    import zarr

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(group.store)


def check_target(location: Location, force: bool) -> None:
    location = resolve(location)
    if location.endswith(".zip"):
        raise InputError(f"{location}: a new store is a directory or a URL. Zip it afterwards.")
    check_writable(location)
    if is_url(location):
        with explained(location):
            found = object_store(location).list_with_delimiter()
        names = [*found["common_prefixes"], *(meta["path"] for meta in found["objects"])]
    elif Path(location).is_file():
        raise InputError(f"{location} is a file. Choose another place for the store.")
    else:
        names = [path.name for path in Path(location).glob("*")]
    if names and not any(name in MARKERS or name.startswith(_STAGING) for name in names):
        raise InputError(f"{location} exists and is not a Zarr store, so even --force does not replace it.")
    if not is_url(location) and (os.path.ismount(location) or Path(location).resolve() == Path.cwd()):
        raise InputError(f"{location} is in use, so no store can take its place. Name a new folder in it.")
    if names and not force:
        raise InputError(f"The store {location} exists. Choose another place, or replace it with --force.")


def write_store(
    location: Location,
    batches: Iterable[Batch],
    n_rows: int,
    feature_names: Sequence[str] | None = None,
    force: bool = False,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """Holds one batch and one chunk at a time."""
    import zarr

    location = resolve(location)
    check_target(location, force)
    with _staged_remotely(location) if is_url(location) else _staged_locally(location, force) as staging:
        group = zarr.create_group(zarr_store(staging, read_only=False), attributes=dict(attributes or {}))
        arrays: dict[str, Any] = {}
        waiting: list[Batch] = []
        done = n_waiting = 0
        for batch in batches:
            arrays = arrays or _create_arrays(group, batch, n_rows)
            waiting.append(batch)
            n_waiting += len(batch["data"])
            ready = (
                n_waiting if done + n_waiting == n_rows else n_waiting - n_waiting % arrays["data"].chunks[0]
            )
            if ready and done + ready <= n_rows:
                joined = {name: np.concatenate([part[name] for part in waiting]) for name in arrays}
                for name, values in joined.items():
                    arrays[name][done : done + ready] = values[:ready]
                waiting = [{name: values[ready:] for name, values in joined.items()}]
                done, n_waiting = done + ready, n_waiting - ready
        if done != n_rows or n_waiting:
            raise InputError("The file changed while it was being read. Nothing was stored.")
        if feature_names is not None:
            put_array(group, "feature", ["feature"], np.array(feature_names, object))
        consolidate(group)


def _create_arrays(group: Any, batch: Batch, n_rows: int) -> dict[str, Any]:
    row_bytes = prod(batch["data"].shape[1:]) * batch["data"].itemsize
    step = min(Layout.over((n_rows,), (1,), row_bytes).block_rows, max(1, _CHUNK_BYTES // row_bytes))
    arrays = {}
    for name, values in batch.items():
        rest = values.shape[1:]
        dims = (
            ["row", "feature"][: values.ndim] if values.ndim < 3 else [f"dim_{n}" for n in range(values.ndim)]
        )
        arrays[name] = create_array(group, name, dims, (n_rows, *rest), values.dtype, (step, *rest))
    return arrays


@contextmanager
def _staged_locally(location: str, force: bool) -> Iterator[str]:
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
    """Objects cannot be swapped at once, so the root's metadata goes first and comes last.

    The old store is touched only once the new is whole beside it, and that stays until all of it is copied.
    """
    store, folder = object_store(location), _STAGING + uuid4().hex[:8]

    def keys(prefix: str | None = None) -> list[str]:
        return sorted(
            (meta["path"] for page in store.list(prefix) for meta in page), key=lambda k: k.count("/")
        )

    with explained(location):
        old = keys()
        try:
            yield join(location, folder)
            new = keys(folder)
        except BaseException:
            store.delete(keys(folder))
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
