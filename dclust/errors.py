"""What dclust raises and warns. A message names the setting, the value found and the remedy."""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NO_ROWS = (
    "No complete row is left. Besides rows with missing values, a log step leaves out those with a value of "
    "-offset or less, a fill step those with a share of their values below min_valid, and the cosine metric "
    "those that are all zero."
)
OVERFLOW = (
    "Squared distances overflow float64. Declare a fill value such as -1.8e308 as nodata, "
    "or scale the values or weights down."
)


class InputError(ValueError):
    """The job, a parameter or the data is at fault, and the user can mend it."""


class DclustWarning(UserWarning):
    """The result stands, but the user should know something about it."""


class InputChangedError(RuntimeError):
    """Rows in use were rewritten after the input was opened. Trying again later may well succeed."""


class ClusterError(RuntimeError):
    """The cluster cannot be reached, or cannot run the job."""


class OutputBusyError(RuntimeError):
    """Another run holds the output."""


class RunCancelledError(RuntimeError):
    """Somebody asked the run to stop."""


class RunStoppedError(BaseException):
    """The system asked the process to end. Like KeyboardInterrupt, it must not be taken for a fault."""


class RunTimeoutError(RuntimeError):
    """The job's `timeout` has passed."""


class RunEndedError(RuntimeError):
    """Somebody took this driver for dead, and ended its run."""


class DamagedRunError(RuntimeError):
    """A file of a run is lost, or is not as it was written."""


class ClusterLostError(ClusterError):
    """The scheduler went away while the job ran."""


def explain(error: BaseException) -> str:
    """One message for any error. dclust's own are whole sentences already."""
    if isinstance(error, KeyboardInterrupt):
        return "The run was interrupted."
    is_own = type(error).__module__.startswith("dclust.") or isinstance(error, OSError)
    return str(error) if is_own else f"{type(error).__name__}: {error}"


def listed(names: Collection[object], most: int = 12) -> str:
    shown = ", ".join(str(name) for name, _ in zip(names, range(most), strict=False))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown or "nothing"


_listener: ContextVar[Callable[[str], None]] = ContextVar("dclust_listener")


def warn(message: str, stacklevel: int = 2) -> None:
    if listener := _listener.get(None):
        listener(message)
    else:
        warnings.warn(message, DclustWarning, stacklevel=stacklevel + 1)  # noqa: TID251


@contextmanager
def warnings_to(listener: Callable[[str], None] | None) -> Iterator[None]:
    """Hand this thread's warnings to a listener, or drop them.

    Python's own filters are process-wide, and several runs may share a worker's process.
    """
    token = _listener.set(listener or (lambda message: None))
    try:
        yield
    finally:
        _listener.reset(token)
