"""Where a job runs: this process's threads, worker processes on loopback, or somebody's cluster."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dask import config
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

import dclust
from dclust.data.objects import objects_at
from dclust.engine.context import PROCESS_BYTES, active_client, using
from dclust.errors import InputError
from dclust.service.errors import ClusterError
from dclust.service.folder import TEMPORARY, folder_at
from dclust.service.output import RECORD
from dclust.service.process import PRELOAD

if TYPE_CHECKING:
    from distributed import Client

WAIT_SECONDS = 30.0

_PACKAGES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "xarray", "zarr")
_LEAST_BYTES = PROCESS_BYTES + 50 * 2**20
# Each connection would keep its last 1,000 messages of up to 1 MB, with the models in them.
_NO_DEBUG_LOGS: dict[str, Any] = {"distributed.admin.low-level-log-length": 0}


def versions() -> dict[str, str]:
    python = ".".join(map(str, sys.version_info[:3]))
    return {"dclust": dclust.__version__, "python": python} | {name: version(name) for name in _PACKAGES}


def parse_memory(limit: str | int | None, n_processes: int = 1) -> int | None:
    if limit is None:
        return None
    try:
        n_bytes = parse_bytes(limit)
    except (ValueError, OverflowError):
        raise InputError(f"The memory limit {limit!r} is not a size; write it like 4GB.") from None
    if n_bytes < n_processes * _LEAST_BYTES:
        raise InputError(
            f"The memory limit {limit} is too low: each process takes about {format_bytes(PROCESS_BYTES)} "
            f"before it holds any data. Allow at least {-(-n_processes * _LEAST_BYTES // 10**6)}MB."
        )
    return n_bytes


def worker_share(n_workers: int, memory_limit: str | int | None) -> tuple[int, int]:
    """The threads and the bytes of each local worker. This process, with the scheduler, has a share too."""
    import psutil

    total = parse_memory(memory_limit, n_workers + 1) or psutil.virtual_memory().available
    driver_bytes = max(_LEAST_BYTES, min(2 * PROCESS_BYTES, total // (n_workers + 1)))
    return max(1, CPU_COUNT // n_workers), max(_LEAST_BYTES, (total - driver_bytes) // n_workers)


@contextmanager
def computing(
    client: "Client | str | None", workers: int | None, memory_limit: str | int | None, wait: float
) -> Iterator[None]:
    """Where the passes inside run."""
    with ExitStack() as stack:
        if workers is not None:
            if client is not None:
                raise InputError(
                    "Give either workers, to start a cluster, or the scheduler of one; not both."
                )
            client, memory_limit = stack.enter_context(local_cluster(workers, memory_limit)), None
        elif (client := client or active_client()) is not None:
            if memory_limit is not None:
                raise InputError(
                    "A cluster's workers have their own memory limits: `dask worker --memory-limit`."
                )
            client = stack.enter_context(connected(client, wait)) if isinstance(client, str) else client
            check_cluster(client, wait)
        stack.enter_context(using(client=client, memory_limit=parse_memory(memory_limit)))
        yield


@contextmanager
def local_cluster(n_workers: int, memory_limit: str | int | None) -> "Iterator[Client]":
    """Other users of the machine can reach loopback too, so it has TLS and no HTTP routes."""
    from distributed import Client, LocalCluster, scheduler, worker

    threads, n_bytes = worker_share(n_workers, memory_limit)
    settings = _NO_DEBUG_LOGS | {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # The plan has budgeted the memory, and a worker that pauses with nothing to free never resumes.
        "distributed.worker.memory.pause": False,
        "distributed.worker.memory.spill": False,
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.limit": "1h",  # compiling a kernel holds up the event loop
    }
    with (
        config.set(settings),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads,
            memory_limit=n_bytes,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "extensions": _without_spans(scheduler.DEFAULT_EXTENSIONS)},
            extensions=_without_spans(worker.DEFAULT_EXTENSIONS),
            security=True,
            preload=[PRELOAD],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _without_spans(extensions: dict[str, Any]) -> dict[str, Any]:
    """They would keep the timings of every pass for ever."""
    return {name: extension for name, extension in extensions.items() if name != "spans"}


@contextmanager
def connected(address: str, wait_seconds: float = WAIT_SECONDS) -> "Iterator[Client]":
    """TLS comes from Dask's own settings, under `distributed.comm.tls`."""
    from distributed import Client

    try:
        with config.set(_NO_DEBUG_LOGS):
            client = Client(address, timeout=wait_seconds, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Cannot use the scheduler address {address!r}: {error}. An address is like tls://host:8786, "
            "and TLS needs the certificates in Dask's settings under distributed.comm.tls."
        ) from None
    except (OSError, RuntimeError) as error:
        reason = str(error.__cause__ or error).rpartition(">: ")[2]  # without the name of Dask's connector
        raise ClusterError(f"Cannot reach the scheduler at {address}: {reason}") from None
    with client:
        yield client


def check_cluster(client: "Client", wait_seconds: float = WAIT_SECONDS) -> None:
    """Wait for a worker, and refuse a cluster whose software differs from this process's."""
    deadline = time.monotonic() + wait_seconds
    while not client.scheduler_info(n_workers=1)["workers"]:
        if time.monotonic() > deadline:
            raise ClusterError(
                f"The cluster had no worker within {wait_seconds:g} s. Start one, or raise --wait."
            )
        time.sleep(0.1)
    _require_same(client, "Python", "sys:hexversion", wait_seconds)
    _require_same(client, "dclust", "dclust:__version__", wait_seconds)


def _require_same(client: "Client", name: str, attribute: str, wait_seconds: float) -> None:
    """Asks for the version that is loaded, with a function that needs no dclust at the other end."""

    async def ask() -> dict[str, Any]:
        workers = await client.run(resolve_name, attribute, on_error="return")
        try:
            scheduler = await client.run_on_scheduler(resolve_name, attribute)
        except ImportError as error:
            scheduler = error
        return {"scheduler": scheduler} | {f"worker {address}": found for address, found in workers.items()}

    def release(found: Any) -> str:
        if isinstance(found, Exception):
            return f"no {name}"
        return f"{name} {found >> 24}.{found >> 16 & 255}" if isinstance(found, int) else f"{name} {found}"

    ours = release(resolve_name(attribute))
    for machine, found in _answer(client, ask, wait_seconds).items():
        if not isinstance(found, OSError) and release(found) != ours:  # that is a worker on its way out
            raise ClusterError(
                f"The {machine} has {release(found)}, but this process has {ours}. Install that everywhere."
            )


def check_storage(client: "Client", store: str | None, run_location: str, wait_seconds: float) -> None:
    """Refuse workers that cannot read the input, or read and write the run's folder."""

    async def ask() -> dict[str, str | None]:
        return await client.run(_storage_fault, store, run_location, on_error="ignore")

    for worker, fault in _answer(client, ask, wait_seconds).items():
        if fault is not None:
            raise ClusterError(
                f"The worker {worker} {fault.rstrip('.')}. Every worker needs the input and the output at "
                "the same paths or URLs, and credentials of its own."
            )


def _answer(client: "Client", ask: Callable[[], Awaitable[Any]], wait_seconds: float) -> Any:
    try:
        return client.sync(ask, callback_timeout=wait_seconds)
    except TimeoutError:
        raise ClusterError(f"Some part of the cluster did not answer within {wait_seconds:g} s.") from None


async def _storage_fault(store: str | None, run_location: str) -> str | None:
    # On a thread of its own, because the worker's may all be busy and its event loop must not wait.
    return await asyncio.to_thread(_try_storage, store, run_location)


def _try_storage(store: str | None, run_location: str) -> str | None:
    # The job's modules load here on all workers at once, rather than in the first task of each.
    import_module("dclust.service.submission")
    folder, probe = folder_at(run_location), f"{TEMPORARY}{uuid4().hex}"
    try:
        if store is not None:
            objects_at(store).folders("")
    except (OSError, InputError) as error:
        return f"cannot read the input: {error}"
    try:
        if folder.read(RECORD) is None:
            return f"does not see {run_location}"
        folder.write(probe, b"")
        folder.remove(probe)
    except (OSError, InputError) as error:
        return f"cannot write the output: {error}"
    return None
