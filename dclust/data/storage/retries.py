"""Trying again after a storage error that may pass, such as a network file system's."""

import errno
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_PAUSES = (0.2, 1, 4)
_GIVEN_UP = "It was tried several times."
# Errors from object stores have no number.
_PASSING = {None, errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ECONNRESET}


def retrying(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function until it succeeds, a few times at most. Nested calls do not multiply the attempts."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return function(*arguments)
        except OSError as error:
            if error.errno not in _PASSING or isinstance(error, FileNotFoundError):
                raise
            if _GIVEN_UP in getattr(error, "__notes__", ()):
                raise
            if (pause := next(pauses, None)) is None:
                error.add_note(_GIVEN_UP)
                raise
            time.sleep(pause)
