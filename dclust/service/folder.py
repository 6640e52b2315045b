"""A directory on a disk, or a prefix in an object store. A reader never sees half a write."""

import os
import shutil
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from dclust.data.storage import Location, explained, is_url, join, object_store, resolve
from dclust.errors import InputError
from dclust.service.retries import retrying

TEMPORARY = ".dclust-"


@dataclass(frozen=True)
class Folder(ABC):
    location: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(join(self.location, name))

    def read(self, name: str) -> bytes | None:
        return retrying(self._read, name)

    def write(self, name: str, data: bytes) -> None:
        """Replace one file, durably."""
        retrying(self._write, name, data)

    @abstractmethod
    def _read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _write(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Of the files and folders directly inside, sorted."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """A file, or a folder with all that is in it. Links are not followed."""

    @abstractmethod
    def read_link(self, name: str) -> str | None: ...

    @abstractmethod
    def write_link(self, name: str, target: str) -> None: ...

    @abstractmethod
    def remove_if_empty(self) -> None: ...

    @abstractmethod
    def sync(self) -> None:
        """Make all that lies here survive a power cut."""


def folder_at(location: Location) -> Folder:
    return (Bucket if is_url(location) else Directory)(resolve(location))


class Directory(Folder):
    @property
    def path(self) -> Path:
        return Path(self.location)

    def temporary(self) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path / f"{TEMPORARY}{uuid4().hex}"

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / name).read_bytes()
        return None

    def _write(self, name: str, data: bytes) -> None:
        temporary = self.temporary()
        try:
            temporary.write_bytes(data)
            _sync(temporary)
            temporary.replace(self.path / name)
        finally:
            temporary.unlink(missing_ok=True)
        _sync(self.path)

    def names(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(path.name for path in self.path.iterdir())
        return []

    def remove(self, name: str) -> None:
        path = self.path / name
        if path.is_dir() and not path.is_symlink():
            # A task that was told to stop may still be adding a chunk.
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def read_link(self, name: str) -> str | None:
        path = self.path / name
        if path.is_symlink():
            return str(path.readlink())
        if path.exists():
            raise InputError(
                f"{path} is not the symbolic link that dclust writes. Move it away, or choose another output."
            )
        return None

    def write_link(self, name: str, target: str) -> None:
        temporary = self.temporary()
        temporary.symlink_to(target, target_is_directory=True)
        temporary.replace(self.path / name)
        _sync(self.path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def sync(self) -> None:
        for directory, _, files in os.walk(self.path):
            for name in [*files, "."]:
                with suppress(FileNotFoundError):  # a temporary file of a write in progress
                    _sync(Path(directory, name))
        _sync(self.path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Bucket(Folder):
    def _read(self, name: str) -> bytes | None:
        with explained(self.location), suppress(FileNotFoundError):
            return bytes(object_store(self.location).get(name).bytes())
        return None

    def _write(self, name: str, data: bytes) -> None:
        with explained(self.location):
            object_store(self.location).put(name, data)

    def names(self) -> list[str]:
        with explained(self.location):
            found = object_store(self.location).list_with_delimiter()
        paths = [*found["common_prefixes"], *(meta["path"] for meta in found["objects"])]
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths})

    def remove(self, name: str) -> None:
        store = object_store(self.location)
        with explained(self.location):
            for page in store.list(name, chunk_size=1000):
                store.delete([meta["path"] for meta in page])
            with suppress(FileNotFoundError):
                store.delete(name)

    def read_link(self, name: str) -> str | None:
        data = self.read(name)
        return None if data is None else data.decode(errors="replace").strip()

    def write_link(self, name: str, target: str) -> None:
        self.write(name, target.encode())

    def remove_if_empty(self) -> None:
        """A prefix goes with its last object."""

    def sync(self) -> None:
        """An object is durable once it is put."""
