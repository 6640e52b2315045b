"""Trying again after a storage error that may pass, such as a network file system's."""

import errno
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_PAUSES = (0.2, 1, 4)
# Errors from object stores have no number.
_PASSING = {None, errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ECONNRESET}


def retrying(function: Callable[..., T], *arguments: Any) -> T:
    for pause in _PAUSES:
        try:
            return function(*arguments)
        except OSError as error:
            if error.errno not in _PASSING or isinstance(error, FileNotFoundError):
                raise
            time.sleep(pause)
    return function(*arguments)
