"""The ways in which a run stops short, other than a fault in the job or the input."""

from dclust.errors import ClusterError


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
