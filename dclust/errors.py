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
    """The job, a parameter or the data is at fault, and the user can mend it.

    Examples
    --------
    >>> import dclust
    >>> dclust.KMeans(n_clusters=3).fit([[0], [1]])
    Traceback (most recent call last):
    dclust.errors.InputError: n_clusters=3 is more than the usable rows (n_samples=2); ask for fewer.
    """


class DclustWarning(UserWarning):
    """The result stands, but the user should know something about it.

    Examples
    --------
    >>> import warnings, dclust
    >>> with warnings.catch_warnings(action="error", category=dclust.DclustWarning):
    ...     dclust.KMeans(n_clusters=2).fit([[1], [1], [1]])
    Traceback (most recent call last):
    dclust.errors.DclustWarning: Only 1 of n_clusters=2 clusters have rows; ...
    """


class InputChangedError(RuntimeError):
    """Rows in use were rewritten after the input was opened. Trying again later may well succeed.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.ones((100, 2)))
    >>> table = dclust.open_table("rows.zarr")
    >>> zarr.open_array("rows.zarr")[:] = np.arange(200).reshape(100, 2)
    >>> dclust.StandardScaler().fit(table)
    Traceback (most recent call last):
    dclust.errors.InputChangedError: ...
    """


class ClusterError(RuntimeError):
    """The cluster cannot be reached, or cannot run the job.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> try:
    ...     run = dclust.run(job)
    ... except dclust.ClusterError as error:
    ...     print("Look at the scheduler and its workers:", error)
    """


class OutputBusyError(RuntimeError):
    """Another run holds the output.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> try:
    ...     run = dclust.run(job)
    ... except dclust.OutputBusyError:
    ...     run = dclust.wait("out")  # for the other run
    """


class RunCancelledError(RuntimeError):
    """Somebody asked the run to stop, with `dclust.cancel` or its command.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> try:
    ...     run = dclust.run(job)
    ... except dclust.RunCancelledError:
    ...     run = dclust.status("out")  # the record of the cancelled run
    """


class RunStoppedError(BaseException):
    """The system asked the process to end. Like KeyboardInterrupt, it must not be taken for a fault."""


class RunTimeoutError(RuntimeError):
    """The job's `timeout` has passed.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> dclust.run(job | {"timeout": "0.001s"})
    Traceback (most recent call last):
    dclust.errors.RunTimeoutError: ...
    """


class RunEndedError(RuntimeError):
    """Somebody took this driver for dead, and ended its run."""


class DamagedRunError(RuntimeError):
    """A file of a run is lost, or is not as it was written.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> import os
    >>> os.remove(f"{dclust.run(job).path}/result.zarr/labels/zarr.json")
    >>> dclust.open_result("out")
    Traceback (most recent call last):
    dclust.errors.DamagedRunError: ...
    """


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
