"""A directory on a disk, or a prefix in an object store, with writes that are safe beside a frozen writer.

A process can freeze between any check and the write that follows it. So nothing here simply overwrites:
`create` stores a file only where there is none, and `update` only over the very content that it read.
"""

import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from dclust.data.storage.locations import Location, explained, join, resolve
from dclust.data.storage.objects import Disk, ObjectStore, Place, place_at
from dclust.data.storage.retries import retrying
from dclust.errors import InputError

WORK = ".work"  # in an output: all that is not, or not yet, part of a run
TEMPORARY = ".dclust-"
PUT_SECONDS = 1.0  # Google's object store takes one write a second to an object

# From a file's content, or None if it is absent, to its new content, or None to leave it.
Change = Callable[[bytes | None], bytes | None]


@dataclass(frozen=True)
class Folder(ABC):
    """Small files in a `Place`, which are read whole, and written only on a condition."""

    location: str

    def __truediv__(self, name: str) -> Self:
        return replace(self, location=join(self.location, name))

    @property
    def place(self) -> Place:
        return place_at(self.location)

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it is absent."""
        return retrying(self._get, name)[0]

    def _get(self, name: str) -> tuple[bytes | None, Any]:
        data, record = self.place.get(name)
        return None if data is None else bytes(data), record

    def names(self) -> list[str]:
        """Return the files and folders directly inside, sorted."""
        return self.place.names()

    def sizes(self) -> dict[str, int]:
        """Return the size of every file at any depth, by its path from here."""
        return self.place.sizes()

    def create(self, name: str, data: bytes) -> bool:
        """Store a file unless it exists, and return whether it now holds this data."""
        return retrying(self._create, name, data) or self.read(name) == data

    def update(self, name: str, change: Change) -> None:
        """Replace a file by `change` of its content, starting again if another writer came between.

        Whatever `change` checks is therefore still true at the write, if those who make it untrue also
        rewrite the file.
        """
        while not retrying(self._update, name, change):
            pass

    def read_link(self, name: str) -> bytes | None:
        """Return the target of a symbolic link on a disk, or of the small object that stands for one."""
        return self.read(name)

    def update_link(self, name: str, change: Change) -> None:
        self.update(name, change)

    @abstractmethod
    def _create(self, name: str, data: bytes) -> bool: ...

    @abstractmethod
    def _update(self, name: str, change: Change) -> bool: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all that is in it. Links are not followed."""

    def remove_if_empty(self) -> None:  # noqa: B027 - a prefix goes with its last object
        """Remove this folder if nothing is left in it."""

    def sync_names(self) -> None:  # noqa: B027 - an object is durable once it is put
        """Make the names of all created files survive a power cut. Their content does already."""


def folder_at(location: Location) -> Folder:
    root = resolve(location)
    return Directory(root, join(root, WORK)) if isinstance(place_at(root), Disk) else Bucket(root)


@dataclass(frozen=True)
class Directory(Folder):
    scratch: str  # where files are written before they get their name, so that a run's folder has no others

    @property
    def path(self) -> Path:
        return Path(self.location)

    @contextmanager
    def temporary(self, name: str) -> Iterator[Path]:
        """Yield a new path for the next content of a file. It is removed afterwards."""
        Path(self.scratch).mkdir(parents=True, exist_ok=True)
        path = Path(self.scratch, f"{TEMPORARY}{Path(name).name}.{uuid4().hex}")
        try:
            yield path
        except OSError as error:
            if error.errno and not error.filename:  # a full disk does not say where
                error.filename = str(self.path / name)
            raise
        finally:
            path.unlink(missing_ok=True)

    def _create(self, name: str, data: bytes) -> bool:
        while not (path := self.path / name).exists():
            # In either case another process came between, to create it or to clear the scratch folder.
            with self.temporary(name) as temporary, suppress(FileExistsError, FileNotFoundError):
                _write_durably(temporary, data)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.hardlink_to(temporary)
                return True
        return False

    def _update(self, name: str, change: Change) -> bool:
        return self._swap(name, change, lambda: self._get(name)[0], _write_durably)

    def read_link(self, name: str) -> bytes | None:
        path = self.path / name
        if path.is_symlink():
            return os.fsencode(path.readlink())
        if path.exists():
            raise InputError(
                f"{path} is not the symbolic link that dclust writes. Move it away, or choose another output."
            )
        return None

    def update_link(self, name: str, change: Change) -> None:
        while not retrying(self._swap, name, change, partial(self.read_link, name), _link):
            pass

    def _swap(
        self,
        name: str,
        change: Change,
        read: Callable[[], bytes | None],
        stage: Callable[[Path, bytes], None],
    ) -> bool:
        """Compare and swap without a lock, which a frozen process could hold for ever.

        Each writer stages its file, removes those of its rivals, compares, and renames. Of two that
        overlap, one therefore sees the other's content, or finds that it has nothing left to rename.
        """
        if (data := change(before := read())) is None:
            return True
        with self.temporary(name) as temporary, suppress(FileNotFoundError):
            stage(temporary, data)
            for other in temporary.parent.iterdir():
                if other != temporary and other.stem == temporary.stem:
                    other.unlink(missing_ok=True)
            if read() == before:
                self.path.mkdir(parents=True, exist_ok=True)
                temporary.replace(self.path / name)
                _sync(self.path)
                return True
        return False

    def remove(self, name: str) -> None:
        path = self.path / name
        if path.is_dir() and not path.is_symlink():
            # A task that was told to stop may still be adding a chunk.
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def sync_names(self) -> None:
        for directory, _, _ in os.walk(self.path):
            _sync(Path(directory))
        _sync(self.path.parent)


def _write_durably(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    _sync(path)


def _link(path: Path, target: bytes) -> None:
    path.symlink_to(os.fsdecode(target), target_is_directory=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Bucket(Folder):
    place: ObjectStore

    def _put(self, name: str, data: bytes, mode: Any) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        try:
            with explained(self.location), suppress(AlreadyExistsError, PreconditionError):
                self.place.client.put(name, data, mode=mode)
                return True
        except FileNotFoundError:
            if mode == "create":
                raise InputError(f"The bucket of {self.location} does not exist.") from None
        return False

    def _create(self, name: str, data: bytes) -> bool:
        return self._put(name, data, "create")

    def _update(self, name: str, change: Change) -> bool:
        before, meta = self._get(name)
        if (data := change(before)) is None or data == before:
            return True
        mode = "create" if meta is None else {key: meta[key] for key in ("e_tag", "version") if meta[key]}
        with _paced(join(self.location, name), before, meta, data):
            # A put whose answer was lost is sent again and refused, though it took effect.
            return self._put(name, data, mode) or self._get(name)[0] == data

    def remove(self, name: str) -> None:
        store = self.place.client
        with explained(self.location):
            for page in self.place.pages(name):
                store.delete([meta["path"] for meta in page])
            with suppress(FileNotFoundError):
                store.delete(name)


_last_puts: dict[str, tuple[int, float]] = {}  # by URL: the hash of what this process put there, and when


@contextmanager
def _paced(url: str, before: bytes | None, meta: Any, data: bytes) -> Iterator[None]:
    """Wait until an object's last put is `PUT_SECONDS` old, and note the time of the one made inside."""
    content, when = _last_puts.pop(url, (None, 0.0))
    if meta is not None:
        # The store's own time is rounded down to a second.
        stored_age = (datetime.now(UTC) - meta["last_modified"]).total_seconds() - 1
        age = time.monotonic() - when if content == hash(before) else stored_age
        time.sleep(max(0, PUT_SECONDS - max(0, age)))
    yield
    _last_puts[url] = hash(data), time.monotonic()
