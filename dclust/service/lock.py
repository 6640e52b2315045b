"""One writer per output: `flock` on a disk, and a lease kept by conditional puts in an object store.

A driver of the same submission may take the lock from a live holder, which is then a frozen or outdated
copy of itself. So a holder calls `confirm` before each write that others rely on.
"""

import fcntl
import os
import socket
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

import psutil
from pydantic import BaseModel, Field, ValidationError

from dclust.data.storage import explained, object_store
from dclust.errors import InputError
from dclust.service.errors import OutputBusyError
from dclust.service.folder import Directory, Folder
from dclust.service.record import now
from dclust.service.retries import retrying

LOCK = ".lock"
LEASE_SECONDS = 60
# `dclust status` holds the file for an instant to see whether it is free.
_TRIES, _PAUSE_SECONDS = 5, 0.05


def _process_table() -> str:
    """Names the set of processes that this one can see. Containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"


class Holder(BaseModel):
    run_id: str | None = None
    submission: str | None = None
    token: str = Field(default_factory=lambda: uuid4().hex)
    host: str = Field(default_factory=_process_table)
    pid: int = Field(default_factory=os.getpid)
    pid_created: float = Field(default_factory=lambda: psutil.Process().create_time())
    renewals: int = 0

    def is_running_here(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return (
                process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - self.pid_created) < 5
            )
        return False


def _parsed(data: bytes) -> Holder | None:
    with suppress(ValidationError):
        return Holder.model_validate_json(data)
    return None


def _require_ours(folder: Folder) -> None:
    """Taking the lock overwrites it. A crash may have cut ours short, or left zeros."""
    start = b'{"run_id":'
    if not start.startswith((folder.read(LOCK) or b"").strip(b"\0")[: len(start)]):
        raise InputError(f"{folder.location}/{LOCK} is not dclust's. Move it away, or choose another output.")


class Lock(ABC):
    def __init__(self, folder: Folder, submission: str | None) -> None:
        self.folder = folder
        self.me = Holder(submission=submission)

    @abstractmethod
    def holder(self) -> Holder | None:
        """Who holds the lock, if that run is alive."""

    @abstractmethod
    def acquire(self) -> None: ...

    @abstractmethod
    def renew(self) -> bool:
        """Whether the lock is still this one's."""

    @abstractmethod
    def release(self) -> None: ...

    def __enter__(self) -> "Lock":
        self.acquire()
        return self

    def __exit__(self, *details: object) -> None:
        with suppress(OSError):  # the lease then runs out
            self.release()

    def name_run(self, run_id: str) -> None:
        self.me.run_id = run_id
        self.confirm()

    def confirm(self) -> None:
        if not retrying(self.renew):
            raise OutputBusyError(f"Another run has taken over {self.folder.location}.")

    def _yield_to(self, other: Holder | None) -> None:
        if other is not None and (other.submission is None or other.submission != self.me.submission):
            run = f"The run {other.run_id}" if other.run_id else "Another run"
            raise OutputBusyError(
                f"{run} holds {self.folder.location}. `dclust wait` waits for it; `dclust cancel` stops it."
            )


def lock_of(folder: Folder, submission: str | None = None) -> Lock:
    return (_FileLock if isinstance(folder, Directory) else _Lease)(folder, submission)


class _FileLock(Lock):
    folder: Directory
    _file: BinaryIO | None = None
    _written = b""

    @property
    def _path(self) -> Path:
        return self.folder.path / LOCK

    def holder(self) -> Holder | None:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            if not _try_flock(file, fcntl.LOCK_SH):
                return _parsed(file.read()) or Holder()
        return None

    def acquire(self) -> None:
        try:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            _require_ours(self.folder)
            for _ in range(_TRIES):
                if self._take(self._path):
                    return None
                time.sleep(_PAUSE_SECONDS)
        except (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(
                f"Cannot write to output.store, {self.folder.location}: {error.strerror}."
            ) from None
        if (other := self.holder()) is None:
            return self.acquire()
        self._yield_to(other)
        # The other copy keeps its flock, but on a file that no longer has the name.
        replacement = self.folder.temporary()
        self._take(replacement)
        replacement.replace(self._path)
        return None

    def _take(self, path: Path) -> bool:
        self._file = path.open("a+b", buffering=0)
        if _try_flock(self._file, fcntl.LOCK_EX) and _is_at(self._file, path):
            self._describe(self._file)
            return True
        self.release()
        return False

    def _describe(self, file: BinaryIO) -> None:
        if (description := self.me.model_dump_json().encode()) != self._written:
            file.truncate(0)
            file.write(description)
            self._written = description

    def renew(self) -> bool:
        if (file := self._file) is None or not _is_at(file, self._path):
            return False
        self._describe(file)
        return True

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


def _try_flock(file: BinaryIO, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False


def _is_at(file: BinaryIO, path: Path) -> bool:
    return path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())


class _Lease(Lock):
    def _current(self) -> tuple[Holder | None, Any]:
        with explained(self.folder.location), suppress(FileNotFoundError):
            answer = object_store(self.folder.location).get(LOCK)
            meta = answer.meta
            return _parsed(bytes(answer.bytes())), meta
        return None, None

    def _replace(self, meta: Any, data: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode = "create" if meta is None else {key: meta[key] for key in ("e_tag", "version") if meta[key]}
        with explained(self.folder.location), suppress(AlreadyExistsError, PreconditionError):
            object_store(self.folder.location).put(LOCK, data, mode=mode)
            return True
        return False

    def _claim(self, meta: Any) -> bool:
        self.me.renewals += 1  # a new entity tag each time
        # A put whose answer was lost is sent again and refused, though it took effect.
        return self._replace(meta, self.me.model_dump_json().encode()) or self._is_me(self._current()[0])

    def _is_me(self, holder: Holder | None) -> bool:
        return holder is not None and holder.token == self.me.token

    def _if_alive(self, holder: Holder | None, meta: Any) -> Holder | None:
        # A process that lives on, such as a worker, may have failed to release it.
        if holder is None or (holder.host == self.me.host and not holder.is_running_here()):
            return None
        return holder if (now() - meta["last_modified"]).total_seconds() < LEASE_SECONDS else None

    def holder(self) -> Holder | None:
        return self._if_alive(*self._current())

    def acquire(self) -> None:
        _require_ours(self.folder)
        for _ in range(_TRIES):
            holder, meta = self._current()
            self._yield_to(self._if_alive(holder, meta))
            try:
                if self._claim(meta):
                    return
            except FileNotFoundError:
                raise InputError(
                    f"The bucket of output.store, {self.folder.location}, does not exist."
                ) from None
        raise OutputBusyError(f"Other runs keep taking {self.folder.location}.")

    def renew(self) -> bool:
        holder, meta = self._current()
        return self._is_me(holder) and self._claim(meta)

    def release(self) -> None:
        holder, meta = self._current()
        if self._is_me(holder):
            self._replace(meta, b"")
