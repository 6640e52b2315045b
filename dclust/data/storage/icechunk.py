"""One snapshot of an Icechunk repository, as the objects of a Zarr store."""

import os
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from dclust.data.extras import import_extra
from dclust.data.storage.locations import cloud_settings, is_url, reason_of
from dclust.data.storage.objects import ABSENT, Objects, concurrently
from dclust.errors import InputError, listed

T = TypeVar("T")


def is_repository(objects: Objects) -> bool:
    """Tell whether a place that holds no Zarr metadata has the folders of an Icechunk repository."""
    folders = set(objects.folders("") or ())
    return "snapshots" in folders and bool(folders & {"refs", "transactions"})


@dataclass(frozen=True)
class Snapshot(Objects):
    """A snapshot never changes, so its id stamps every object. Workers open it again by that id."""

    snapshot: str

    @classmethod
    def find(
        cls, location: str, branch: str = "main", tag: str | None = None, snapshot: str | None = None
    ) -> Self:
        """Pin the version that one of these names, or else the tip of main."""
        with _explained(location):
            repository = _repository(location, os.getpid(), cloud_settings())
            if snapshot is not None:
                try:
                    return cls(location, repository.lookup_snapshot(snapshot).id)
                except (_icechunk().IcechunkError, ValueError) as error:
                    raise InputError(
                        f"snapshot: {location} has no snapshot {snapshot!r:.80} ({_reason(error)})."
                    ) from None
            kind, name = ("tag", tag) if tag is not None else ("branch", branch)
            names = repository.list_tags() if kind == "tag" else repository.list_branches()
            if name not in names:
                raise InputError(
                    f"{kind}: {location} has no {kind} {name!r}. It has: {listed(sorted(names))}."
                )
            return cls(location, (repository.lookup_tag if kind == "tag" else repository.lookup_branch)(name))

    @property
    def _stamp(self) -> int:
        return zlib.crc32(self.snapshot.encode()) or 1

    def read(self, key: str, start: int = 0, stop: int | None = None) -> tuple[Any, int]:
        from zarr.abc.store import RangeByteRequest, SuffixByteRequest
        from zarr.core.buffer import default_buffer_prototype

        part = (
            SuffixByteRequest(-start)
            if start < 0
            else None
            if stop is None
            else RangeByteRequest(start, stop)
        )
        data = self._ask(lambda store: store.get(key, default_buffer_prototype(), part))
        return (None, ABSENT) if data is None else (data.as_numpy_array().data, self._stamp)

    def stamps(self, folder: str, keys: Iterable[str]) -> Iterator[int]:
        present = set(self._ask(lambda store: _collected(store.list_prefix(folder))))
        return (self._stamp if key in present else ABSENT for key in keys)

    def folders(self, folder: str) -> list[str]:
        return sorted(set(self._ask(lambda store: _collected(store.list_dir(folder)))) - {"zarr.json"})

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        return concurrently(function, items) if is_url(self.location) else map(function, items)

    def _ask(self, question: Callable[[Any], Any]) -> Any:
        from zarr.core.sync import sync

        with _explained(self.location):
            return sync(question(_store(self.location, self.snapshot, os.getpid(), cloud_settings())))


async def _collected(keys: AsyncIterator[str]) -> list[str]:
    return [key async for key in keys]


def _icechunk() -> Any:
    return import_extra("icechunk", "icechunk", "Reading an Icechunk repository")


@lru_cache(8)
def _store(location: str, snapshot: str, *process: Any) -> Any:
    return _repository(location, *process).readonly_session(snapshot_id=snapshot).store


def _repository(location: str, process_id: int, settings: tuple[tuple[str, str], ...]) -> Any:
    icechunk = _icechunk()
    # Else it warns at each opening of a folder that commits are not safe there, though none is made.
    icechunk.set_logs_filter(os.environ.get("ICECHUNK_LOG", "error"))
    return icechunk.Repository.open(_storage(icechunk, location, dict(settings)))


def _storage(icechunk: Any, location: str, settings: dict[str, str]) -> Any:
    """Return Icechunk's storage for a location, set up by the variables that serve for a Zarr store."""
    if not is_url(location):
        return icechunk.local_filesystem_storage(location)
    url = urlsplit(location)
    prefix = url.path.strip("/")
    if url.scheme in ("s3", "s3a"):
        endpoint = settings.get("AWS_ENDPOINT_URL") or settings.get("AWS_ENDPOINT")
        is_public = settings.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "yes", "on")
        return icechunk.s3_storage(
            bucket=url.netloc,
            prefix=prefix,
            region=settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION") or "us-east-1",
            endpoint_url=endpoint,
            allow_http=str(endpoint).startswith("http://"),
            force_path_style=endpoint is not None,
            **{"anonymous" if is_public else "from_env": True},
        )
    if url.scheme == "gs":
        return icechunk.gcs_storage(bucket=url.netloc, prefix=prefix, from_env=True)
    if url.scheme in ("az", "azure") and (account := settings.get("AZURE_STORAGE_ACCOUNT_NAME")):
        return icechunk.azure_storage(account=account, container=url.netloc, prefix=prefix, from_env=True)
    raise InputError(
        f"{location} is an Icechunk repository, which is read from a folder, s3://, gs://, or az:// with "
        "AZURE_STORAGE_ACCOUNT_NAME set."
    )


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Turn Icechunk's errors into one line. A fault of a remote store may pass, so it is no `InputError`."""
    try:
        yield
    except _icechunk().IcechunkError as error:
        kind = OSError if is_url(location) else InputError
        raise kind(f"Cannot read the Icechunk repository {location}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return reason_of(Exception(re.sub(r"^\W*x |\||(?s:context:.*)", "", str(error))))
