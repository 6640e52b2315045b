"""The stored objects of a directory, a zip file or an object store, each with a stamp of its version.

Reads are synchronous, so that a task fetches and decodes on its own thread.
"""

import errno
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dclust.data.storage.locations import AccessRefusedError, explained, is_url, is_web, object_store
from dclust.data.storage.retries import retrying
from dclust.errors import InputChangedError, InputError

T = TypeVar("T")

ABSENT = 0  # the stamp of no object
_CONCURRENT_REQUESTS = 16
# For a small part of a large array, asking after each chunk beats listing them all.
_LISTED_PER_REQUEST = 50
_LASTING = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
MARKERS = ("zarr.json", ".zarray", ".zgroup")


def _stamp(size: int, version: Any) -> int:
    return zlib.crc32(f"{size} {version}".encode()) or 1


@dataclass(frozen=True)
class Objects:
    """What a store is read through."""

    location: str

    def read(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, int]:
        """Return bytes and their stamp, or None and `ABSENT`. A negative start counts from the end."""
        raise NotImplementedError

    def stamps(self, folder: str, keys: Iterable[str]) -> Iterator[int]:
        """Yield the stamps of some objects under one folder."""
        raise NotImplementedError

    def folders(self, folder: str) -> list[str] | None:
        """Return the names of the folders in one, or None where nothing can be listed."""
        raise NotImplementedError

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Apply a function that reads, several at a time where that hides latency."""
        return map(function, items)


class Place(Objects):
    """A directory on a disk or a prefix in an object store, which need not exist. `Folder` writes to it.

    Listings are tried again after an error that may pass.
    """

    def get(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, Any]:
        """Return bytes as `read` does, but with the storage's own record of the object, or two Nones."""
        raise NotImplementedError

    def _entries(self, folder: str) -> dict[str, bool]:
        """Return, by name, whether each entry of a folder is a folder."""
        raise NotImplementedError

    def _sizes(self) -> dict[str, int]:
        raise NotImplementedError

    def folders(self, folder: str) -> list[str] | None:
        return sorted(name for name, is_folder in retrying(self._entries, folder).items() if is_folder)

    def names(self) -> list[str]:
        """Return the files and folders directly inside, sorted."""
        return sorted(retrying(self._entries, ""))

    def sizes(self) -> dict[str, int]:
        """Return the size of every file at any depth, by its path from here."""
        return retrying(self._sizes)


def place_at(location: str) -> Place:
    """Return the disk, object store or web server that a resolved location names."""
    return (_Web if is_web(location) else ObjectStore if is_url(location) else Disk)(location)


def objects_at(location: str) -> Objects:
    """Return the objects of a store that is to be read. It must exist, and may be a local zip file."""
    if is_url(location) and location.endswith(".zip"):
        raise InputError(f"{location} is a remote zip file. Download it, or unpack it where it is.")
    try:
        if is_url(location) or Path(location).is_dir():
            return place_at(location)
    except OSError as error:
        raise _as_bad_input(error) from None
    if not Path(location).exists():
        raise InputError(f"The store {location} does not exist.")
    if not zipfile.is_zipfile(location):
        raise InputError(
            f"{location} is a file, and not a complete zip of a Zarr store. "
            "`dclust import` converts tables, rasters, NetCDF and .h5ad files."
        )
    return _Zip(location)


def _as_bad_input(error: OSError) -> Exception:
    """Return an `InputError` for what no retry can mend, and else the error itself."""
    is_lasting = error.errno in _LASTING
    return InputError(f"Cannot read {error.filename}: {error.strerror}.") if is_lasting else error


class Disk(Place):
    def get(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, Any]:
        try:
            with open(f"{self.location}/{key}", "rb") as file:  # noqa: PTH123 - pathlib doubles a small read
                status = os.fstat(file.fileno())
                start, stop, _ = slice(start, stop).indices(status.st_size)
                file.seek(start)
                data = np.empty(max(0, stop - start), np.uint8)  # on huge pages, unlike `bytes`
                return data.data[: file.readinto(data.data)], status
        except (FileNotFoundError, NotADirectoryError):
            return None, None

    def read(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, int]:
        try:
            data, status = self.get(key, start, stop)
        except OSError as error:
            raise _as_bad_input(error) from None
        return data, ABSENT if data is None else _stamp(status.st_size, status.st_mtime_ns)

    def stamps(self, folder: str, keys: Iterable[str]) -> Iterator[int]:
        for key in keys:
            try:
                status = os.stat(f"{self.location}/{key}")  # noqa: PTH116
                yield _stamp(status.st_size, status.st_mtime_ns)
            except (FileNotFoundError, NotADirectoryError):
                yield ABSENT

    def _entries(self, folder: str) -> dict[str, bool]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return {path.name: path.is_dir() for path in Path(self.location, folder).iterdir()}
        return {}

    def _sizes(self) -> dict[str, int]:
        found = {}
        for directory, _, files in os.walk(self.location):
            for path in (f"{directory}/{name}" for name in files):
                with suppress(FileNotFoundError):
                    found[path[len(self.location) + 1 :]] = Path(path).stat().st_size
        return found


class _Zip(Objects):
    def _archive(self) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        try:
            status = Path(self.location).stat()
            return _open_zip(self.location, status.st_size, status.st_mtime_ns, os.getpid())
        except (FileNotFoundError, zipfile.BadZipFile) as error:
            raise InputChangedError(f"The input changed: {self.location} no longer opens. {error}") from None

    def read(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, int]:
        archive, entries = self._archive()
        if (entry := entries.get(key)) is None:
            return None, ABSENT
        start, stop, _ = slice(start, stop).indices(entry.file_size)
        try:
            with archive.open(entry) as file:
                file.seek(start)
                return file.read(max(0, stop - start)), _stamp(entry.file_size, entry.CRC)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"Cannot read {key} in {self.location}: {error}") from None

    def stamps(self, folder: str, keys: Iterable[str]) -> Iterator[int]:
        found = map(self._archive()[1].get, keys)
        return (ABSENT if entry is None else _stamp(entry.file_size, entry.CRC) for entry in found)

    def folders(self, folder: str) -> list[str]:
        prefix = f"{folder}/".lstrip("/")
        inside = (key.removeprefix(prefix) for key in self._archive()[1] if key.startswith(prefix))
        return sorted({key.partition("/")[0] for key in inside if "/" in key})


@lru_cache(8)
def _open_zip(path: str, *version: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    archive = zipfile.ZipFile(path)
    # Zipping a store's folder, not its contents, puts the root one level down.
    roots = [name[: name.rfind("/") + 1] for name in archive.namelist() if Path(name).name in MARKERS]
    root = min(roots, key=len, default="")
    # Zarr rewrites an entry by adding another of the same name, so the last one wins.
    return archive, {entry.filename.removeprefix(root): entry for entry in archive.infolist()}


def _remote_stamp(meta: Any) -> int:
    # Servers quote the tag in some answers and not in others.
    return _stamp(meta["size"], (meta["e_tag"] or "").strip('"') or int(meta["last_modified"].timestamp()))


class ObjectStore(Place):
    @property
    def client(self) -> Any:
        """The obstore store whose root is this place."""
        return object_store(self.location)

    def get(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, Any]:
        client = self.client
        with explained(self.location), suppress(FileNotFoundError):
            if start < 0:  # Azure has no requests for a suffix
                stop = client.head(key)["size"]
                start = max(0, stop + start)
            if stop is not None and start >= stop:
                return b"", client.head(key)
            answer = client.get(key, options={} if stop is None else {"range": (start, stop)})
            meta = answer.meta  # taking the bytes uses the answer up
            return memoryview(answer.bytes()), meta
        return None, None

    def read(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, int]:
        data, meta = self.get(key, start, stop)
        return data, ABSENT if data is None else _remote_stamp(meta)

    def pages(self, folder: str) -> Iterator[list[Any]]:
        """Yield the records of all objects under a folder, a request's worth at a time."""
        with explained(self.location):
            yield from self.client.list(folder or None, chunk_size=1000)

    def stamps(self, folder: str, keys: Iterable[str]) -> Iterator[int]:
        keys = list(keys)
        found: dict[str, int] = {}
        for page in self.pages(folder):
            found |= {meta["path"]: _remote_stamp(meta) for meta in page}
            if len(found) > _LISTED_PER_REQUEST * (len(keys) + _CONCURRENT_REQUESTS):
                return self.map(self._head, keys)
        return (found.get(key, ABSENT) for key in keys)

    def _head(self, key: str) -> int:
        with explained(self.location), suppress(FileNotFoundError):
            return _remote_stamp(self.client.head(key))
        return ABSENT

    def _entries(self, folder: str) -> dict[str, bool]:
        with explained(self.location):
            found = self.client.list_with_delimiter(folder or None)
        paths = {meta["path"]: False for meta in found["objects"]} | dict.fromkeys(
            found["common_prefixes"], True
        )
        return {path.rstrip("/").rpartition("/")[2]: is_folder for path, is_folder in paths.items()}

    def _sizes(self) -> dict[str, int]:
        return {meta["path"]: meta["size"] for page in self.pages("") for meta in page}

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        return concurrently(function, items)


def concurrently(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Map a function that makes requests. Only a window of them is open, so unused answers stay few."""
    items = iter(items)
    with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
        pending = [pool.submit(function, item) for item in islice(items, 2 * _CONCURRENT_REQUESTS)]
        while pending:
            yield pending.pop(0).result()
            pending += [pool.submit(function, item) for item in islice(items, 1)]


class _Web(ObjectStore):
    """A store on a web server, which cannot be listed, and may answer 403 for what it does not have."""

    def read(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, int]:
        return self._unless_hidden(partial(super().read, key, start, stop), (None, ABSENT))

    def _head(self, key: str) -> int:
        return self._unless_hidden(partial(super()._head, key), ABSENT)

    def _unless_hidden(self, request: Callable[[], T], absent: T) -> T:
        """Take a refusal for absence only on such a host, and only if it recurs while the host serves us."""
        try:
            return request()
        except AccessRefusedError:
            if self._witness is None:
                raise
        super()._head(self._witness)
        try:
            return request()
        except AccessRefusedError:
            return absent

    @cached_property
    def _witness(self) -> str | None:
        """A key that is there, or None if the host tells of absent keys in the usual way."""
        head = super()._head
        with suppress(AccessRefusedError):
            head("no-such-key")
            return None
        for marker in MARKERS[:-1]:
            with suppress(AccessRefusedError):
                return marker if head(marker) != ABSENT else None
        return MARKERS[-1] if head(MARKERS[-1]) != ABSENT else None

    def stamps(self, folder: str, keys: Iterable[str]) -> Iterator[int]:
        return self.map(self._head, keys)

    def folders(self, folder: str) -> None:
        return None
