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
SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD|CREDENTIAL", re.IGNORECASE)
# Not left to a URL parser, since a secret key may hold a slash. Azure puts the container before an @.
_CREDENTIALS = re.compile(r"\?|://(?!\[)[^/]*:(?!\d+/).*@|(?<!abfs)(?<!abfss)://[^/]*@")
_QUOTED_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?\S+")
_BROKEN_URL = re.compile(r"(s3a?|gs|az|azure|abfss?|https?|file)(:(?!//)/?|//)", re.IGNORECASE)
# Further in, a name in lower case is more likely meant as it stands, such as Azure's container $web.
_VARIABLE = re.compile(r"(?:^\$\w|\$[{(A-Z])[^/]*")


class AccessRefusedError(OSError):
    """A store refused a request. That may pass, as when credentials are being renewed."""


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location) and not os.fspath(location).startswith("file://")


def is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def holds_credentials(text: str) -> bool:
    return is_url(text) and bool(_CREDENTIALS.search(text))


def resolve(location: Location, base: Location = ".") -> str:
    """A URL, or an absolute path, which means the same to a worker with another working directory."""
    text = os.fspath(location)
    if broken := _BROKEN_URL.match(text):
        raise InputError(
            f"A URL begins with {broken[1]}://, but this location begins with {broken[0]}. "
            "In Python, give a URL as text, since a Path drops the second slash."
        )
    if holds_credentials(text):
        raise InputError(
            "The URL holds a user, a password or a query, which would be recorded with the run. "
            "Remove it, and give credentials in the environment, such as AWS_ACCESS_KEY_ID."
        )
    resolved = text.rstrip("/") if is_url(text) else _absolute(text, base)
    for variable in _VARIABLE.finditer(text if text.startswith("$") else resolved):
        # A folder that really has such a name can be reached by a path that does not begin with it.
        if not (variable.start() and os.path.lexists(variable.string[: variable.end()])):
            raise InputError(
                f"The location holds the variable {variable[0]}, which dclust does not expand. "
                "Write its value, or ~ for your home folder, or let the shell expand it in --set."
            )
    return resolved


def _absolute(text: str, base: Location) -> str:
    if text.startswith("file://"):
        if urlsplit(text).netloc not in ("", "localhost"):
            raise InputError("A file:// URL has a third slash before its path, as in file:///data/in.zarr.")
        text = unquote(urlsplit(text).path)
    if "\0" in text:
        raise InputError("A path cannot hold a null character.")
    try:
        os.fsencode(text)
        return os.path.normpath(Path(base, Path(text).expanduser()).absolute())
    except UnicodeEncodeError:
        raise InputError(f"This locale cannot spell the path {text!a}. Set LC_ALL=C.UTF-8.") from None
    except RuntimeError:
        raise InputError(f"{text} begins with an unknown user's home folder. Yours is ~/.") from None


def check_writable(location: str) -> None:
    if is_web(location):
        raise InputError(f"{location} can only be read. Write to a folder, or to s3://, gs:// or az://.")


def join(location: Location, *names: str) -> str:
    return "/".join([os.fspath(location).rstrip("/"), *names])


def object_store(location: Location) -> Any:
    """An obstore store whose root is the location. A local directory must exist."""
    return _connect(resolve(location), cloud_settings())


def cloud_settings() -> tuple[tuple[str, str], ...]:
    """Return the environment variables that set up object stores, as the key of a cached connection."""
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS)))


@lru_cache(64)
def _connect(location: str, settings: tuple[tuple[str, str], ...]) -> Any:
    from obstore.exceptions import BaseError
    from obstore.store import HTTPStore, LocalStore, from_url

    if not is_url(location):
        return LocalStore(location)
    addresses = [location, *(value for name, value in settings if "ENDPOINT" in name)]
    plain_http = any(address.startswith("http://") for address in addresses)
    # Left to itself, obstore knows the hosts of S3 and Azure, and looks for credentials for them.
    connect: Any = HTTPStore.from_url if is_web(location) else from_url
    try:
        return connect(location, client_options={"allow_http": True} if plain_http else None)
    except (BaseError, ValueError) as error:
        raise InputError(
            f"Cannot use {location}: {reason_of(error)}. URLs begin with s3://, gs://, az:// or https://."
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
            remedy = (
                "Check the URL: it is read without credentials. A private bucket takes s3://, gs:// or az://."
                if is_web(os.fspath(location))
                else "Each machine needs credentials in its environment, "
                "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
            raise AccessRefusedError(f"Access to {location} was refused. {remedy}") from None
        if "NoSuchBucket" in str(error):
            raise InputError(f"The bucket of {location} does not exist.") from None
        raise OSError(f"Cannot reach {location}: {reason_of(error)}") from None


def reason_of(error: Exception) -> str:
    """Return an error's text on one line, without the secrets that it may quote."""
    text = " ".join(str(error).partition("Debug source")[0].split())
    for name, value in os.environ.items():
        if name.startswith(_SETTINGS) and SECRET_NAME.search(name) and value:
            text = text.replace(value, "***")
    return _QUOTED_CREDENTIALS.sub("", text)[:500]
