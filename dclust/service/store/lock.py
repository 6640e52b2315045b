"""One driver per output: `flock` on a disk, and a lease in an object store.

The lock keeps runs out of each other's way, and shows whether a driver is alive. It does not by itself make
a write safe, since its holder may freeze and be replaced: `attempt.py` sees to that.
"""

import errno
import fcntl
import os
import socket
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import psutil
from pydantic import BaseModel, Field, ValidationError

from dclust.data.storage.folder import Directory, Folder
from dclust.data.storage.retries import retrying
from dclust.errors import InputError, OutputBusyError

LOCK = ".lock"
LEASE_SECONDS = 60
_RENEWALS_PER_LEASE = 12
# `dclust status` holds the file for an instant to see whether it is free.
_TRIES, _PAUSE_SECONDS = 5, 0.05
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def _process_table() -> str:
    """Name the set of processes that this one can see. Containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"


class Holder(BaseModel):
    run_id: str | None = None
    submission: str | None = None  # a driver may take the lock from an earlier copy of itself
    token: str = Field(default_factory=lambda: uuid4().hex)
    host: str = Field(default_factory=_process_table)
    pid: int = Field(default_factory=os.getpid)
    pid_created: float = Field(default_factory=lambda: psutil.Process().create_time())
    renewed: float = 0  # when a lease was last written, in seconds since 1970

    def is_running_here(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return (
                process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - self.pid_created) < 5
            )
        return False


def _parsed(data: bytes | None) -> Holder | None:
    with suppress(ValidationError):
        return Holder.model_validate_json(data or b"")
    return None


class Lock(ABC):
    def __init__(self, folder: Folder, submission: str | None) -> None:
        self.folder = folder
        self.me = Holder(submission=submission)

    @abstractmethod
    def holder(self) -> Holder | None:
        """Return who holds the lock, if that driver is alive."""

    @abstractmethod
    def acquire(self) -> None: ...

    @abstractmethod
    def _renew(self) -> bool:
        """Return whether the lock is still this one's, and if so keep it."""

    @abstractmethod
    def release(self) -> None: ...

    def __enter__(self) -> "Lock":
        self.acquire()
        return self

    def __exit__(self, *details: object) -> None:
        with suppress(OSError):  # the lease then runs out
            self.release()

    def confirm(self) -> None:
        """Raise unless the lock has been this one's, without a break, since it was acquired."""
        if not retrying(self._renew):
            raise OutputBusyError(f"Another run has taken over {self.folder.location}.")

    def _require_ours(self, data: bytes | None) -> None:
        """Refuse to overwrite another program's file. A crash may have cut ours short, or left zeros."""
        start = b'{"run_id":'
        if not start.startswith((data or b"").strip(b"\0")[: len(start)]):
            raise InputError(
                f"{self.folder.location}/{LOCK} is not dclust's. Move it away, or choose another output."
            )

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
            self._require_ours(self.folder.read(LOCK))
            for _ in range(_TRIES):
                if self._take(self._path):
                    return
                time.sleep(_PAUSE_SECONDS)
        except (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(
                f"Cannot write to output.store, {self.folder.location}: {error.strerror}."
            ) from None
        self._yield_to(self.holder())
        # An earlier copy, or a `dclust status` that froze, keeps its flock on a file that has lost the name.
        with self.folder.temporary(LOCK) as replacement:
            self._take(replacement)
            replacement.replace(self._path)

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

    def _renew(self) -> bool:
        if (file := self._file) is None or not _is_at(file, self._path):
            return False
        self._describe(file)
        return True

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


def _try_flock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        raise InputError(
            f"The file system of {Path(file.name).parent} does not support flock, which keeps two runs "
            "apart. Mount it with locking (on Lustre, -o flock; on NFS, without nolock), or put "
            "output.store on another file system or in an object store."
        ) from None
    return True


def _is_at(file: BinaryIO, path: Path) -> bool:
    return path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())


class _Lease(Lock):
    def holder(self) -> Holder | None:
        return self._if_alive(_parsed(self.folder.read(LOCK)))

    def _if_alive(self, holder: Holder | None) -> Holder | None:
        # A process that lives on, such as a worker, may have failed to release it.
        if holder is None or (holder.host == self.me.host and not holder.is_running_here()):
            return None
        return holder if time.time() - holder.renewed < LEASE_SECONDS else None

    def _is_mine(self, data: bytes | None) -> bool:
        return (holder := _parsed(data)) is not None and holder.token == self.me.token

    def _renewed(self) -> bytes:
        self.me.renewed = time.time()
        return self.me.model_dump_json().encode()

    def acquire(self) -> None:
        def taken(data: bytes | None) -> bytes:
            self._require_ours(data)
            if not self._is_mine(data):
                self._yield_to(self._if_alive(_parsed(data)))
            return self._renewed()

        self.folder.update(LOCK, taken)

    def _renew(self) -> bool:
        if time.time() - self.me.renewed > LEASE_SECONDS / _RENEWALS_PER_LEASE:
            self.folder.update(LOCK, lambda data: self._renewed() if self._is_mine(data) else None)
        return self._is_mine(self.folder.read(LOCK))

    def release(self) -> None:
        self.folder.update(LOCK, lambda data: b"" if self._is_mine(data) else None)
