"""Standard error that may be full or closed. A run must not fail for want of a place for its messages."""

import io
import os
import sys
from contextlib import suppress
from typing import Any

_DESCRIPTOR = 2


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)  # None, from a full pipe that does not block
        return len(data)


def tolerate_broken_stderr() -> None:
    """Make writes to standard error drop what it cannot take."""
    if sys.stderr is not sys.__stderr__:  # a caller has redirected it
        return
    if sys.stderr is None:
        # The next file to be opened would otherwise get this descriptor, and the libraries' messages.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _DESCRIPTOR)
        os.set_inheritable(_DESCRIPTOR, True)
    buffer = io.BufferedWriter(_Lossy(_DESCRIPTOR, "w", closefd=False))
    encoding = getattr(sys.stderr, "encoding", "utf-8")
    sys.stderr = io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
