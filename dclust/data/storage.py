"""The one place that turns a path or a URL into storage.

Only locations travel between machines. Each process takes its credentials from its own environment.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from dclust.errors import InputError

Location = str | os.PathLike[str]

_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_")
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD")
# Not left to a URL parser, since a secret key may hold a slash. Azure puts the container before an @.
_CREDENTIALS = re.compile(r"\?|://(?!\[)[^/]*:(?!\d+/).*@|(?<!abfs)(?<!abfss)://[^/]*@")
_QUOTED_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?\S+")


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location) and not os.fspath(location).startswith("file://")


def resolve(location: Location, base: Location = ".") -> str:
    """A URL, or an absolute path, which means the same to a worker with another working directory."""
    text = os.fspath(location)
    if not is_url(text):
        path = unquote(urlsplit(text).path) if text.startswith("file://") else text
        return os.path.normpath(Path(base, Path(path).expanduser()).absolute())
    if _CREDENTIALS.search(text):
        raise InputError(
            "The URL holds a user, a password or a query, which would be recorded with the run. "
            "Remove it, and give credentials in the environment, such as AWS_ACCESS_KEY_ID."
        )
    return text.rstrip("/")


def join(location: Location, *names: str) -> str:
    return "/".join([os.fspath(location).rstrip("/"), *names])


def object_store(location: Location) -> Any:
    """An obstore store whose root is the location. A local directory must exist."""
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS)))
    return _connect(resolve(location), settings)


@lru_cache(64)
def _connect(location: str, settings: tuple[tuple[str, str], ...]) -> Any:
    from obstore.exceptions import BaseError
    from obstore.store import LocalStore, from_url

    if not is_url(location):
        return LocalStore(location)
    addresses = [location, *(value for name, value in settings if "ENDPOINT" in name)]
    plain_http = any(address.startswith("http://") for address in addresses)
    try:
        return from_url(location, client_options={"allow_http": True} if plain_http else None)
    except (BaseError, ValueError) as error:
        raise InputError(
            f"Cannot use {location}: {_reason(error)}. URLs begin with s3://, gs://, az:// or https://."
        ) from None


def zarr_store(location: Location, read_only: bool = True) -> Any:
    """A Zarr store on a directory or under a URL. Opening one for reading creates nothing."""
    from zarr.storage import LocalStore, ObjectStore

    if is_url(location):
        return ObjectStore(object_store(location), read_only=read_only)
    return LocalStore(resolve(location), read_only=read_only)


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Turn an object store's errors into one line. Theirs quote the server, which may quote a key."""
    from obstore import exceptions

    try:
        yield
    except exceptions.BaseError as error:
        # A failed listing has a generic type, so the server's answer is looked for in its text.
        refusals = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError)
        if isinstance(error, refusals) or "403 Forbidden" in str(error):
            raise InputError(
                f"Access to {location} was refused. Each machine needs credentials in its environment, "
                "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        if "NoSuchBucket" in str(error):
            raise InputError(f"The bucket of {location} does not exist.") from None
        raise OSError(f"Cannot reach {location}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    text = " ".join(str(error).partition("Debug source")[0].split())
    for name, value in os.environ.items():
        if name.startswith(_SETTINGS) and _SECRET_NAME.search(name) and value:
            text = text.replace(value, "***")
    return _QUOTED_CREDENTIALS.sub("", text)[:500]
