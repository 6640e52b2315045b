"""Where passes run, how much memory they may use, and who watches them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from math import inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from dask import config
from dask.system import CPU_COUNT

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

# An interpreter with NumPy, SciPy, scikit-learn, Numba and Zarr loaded.
PROCESS_BYTES = 350 * 2**20


class Observer:
    """The hooks for progress, checkpoints, cancellation and deadlines. Raising in one stops the fit."""

    def run_pass(self, name: str, compute: Callable[[], T]) -> T:
        """Run a pass over stored data. Fits are repeatable, so a recorded answer may stand in."""
        return compute()

    def choose(self, name: str, value: T) -> T:
        """Return a choice that shapes the coming passes but not their result. A replay must repeat it."""
        return value

    def advance(self, done: int, total: int) -> None:
        """Note the current pass's finished tasks, as they finish and at intervals on a cluster."""

    def check(self) -> None:
        """Raise if the fit must stop. It must be cheap: it is called before every pass, and in waits."""


class Reserve(NamedTuple):
    """The memory that the work will need beside its blocks, and that kept blocks must leave free."""

    task_bytes: int = 0  # in each running task
    driver_bytes: int = 0
    whole_bytes: int = 0  # in one task
    read_bytes: int = 0  # in each task that reads, where the input is wider than the kept rows


@dataclass(frozen=True)
class Context:
    """The settings under which passes run. `using` changes them."""

    client: "Client | Literal['active'] | None" = "active"
    memory_limit: int | None = None  # of this process when it does the work itself; workers know theirs
    observer: Observer = field(default_factory=Observer)
    reserve: Reserve = field(default_factory=Reserve)
    wait: float = inf  # the seconds for which a cluster may be without a worker


_DEFAULT = Context()
_context: ContextVar[Context] = ContextVar("dclust_context")


def current() -> Context:
    return _context.get(_DEFAULT)


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change fields of the `Context` for the calls made inside, on this thread."""
    token = _context.set(replace(current(), **changes))
    try:
        yield
    finally:
        _context.reset(token)


def active_client() -> "Client | None":
    """Return the client that the context names, or else Dask's default one, if there is any."""
    chosen = current().client
    if not isinstance(chosen, str):
        return chosen
    # Nobody can have made a client without importing distributed, which is slow to import.
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None


def local_threads() -> int:
    """Return the threads this process may use: a worker's count, Dask's `num_workers`, or every core."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return int(sys.modules["distributed"].get_worker().state.nthreads)
    return int(config.get("num_workers", None) or CPU_COUNT)
