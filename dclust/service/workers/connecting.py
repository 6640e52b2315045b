"""Where a job runs: this process's threads, worker processes on loopback, or somebody's cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any

import psutil
from dask import config
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

from dclust.engine.context import PROCESS_BYTES, active_client, using
from dclust.engine.machine import allowed_memory
from dclust.errors import ClusterError, InputError
from dclust.service.workers.checks import check_cluster
from dclust.service.workers.processes import PRELOAD

if TYPE_CHECKING:
    from distributed import Client

WAIT_SECONDS = 30.0
MAX_WORKERS = 1024

_CLOSING_SECONDS = 2
_LEAST_BYTES = PROCESS_BYTES + 50 * 2**20
# Each connection would keep its last 1,000 messages of up to 1 MB, with the models in them.
_NO_DEBUG_LOGS: dict[str, Any] = {"distributed.admin.low-level-log-length": 0}


def _parse_memory(limit: str | int | None, n_processes: int = 1) -> int | None:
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


def _worker_share(n_workers: int, memory_limit: str | int | None) -> tuple[int, int]:
    """Return each local worker's threads and bytes. This process, with the scheduler, has a share too."""
    total = _parse_memory(memory_limit, n_workers + 1) or psutil.virtual_memory().available
    total = min(total, allowed_memory())
    driver_bytes = max(_LEAST_BYTES, min(2 * PROCESS_BYTES, total // (n_workers + 1)))
    return max(1, CPU_COUNT // n_workers), max(_LEAST_BYTES, (total - driver_bytes) // n_workers)


@contextmanager
def computing(
    client: "Client | str | None", workers: int | None, memory_limit: str | int | None, wait: float
) -> Iterator[None]:
    """Run the passes inside on new local workers, on a given cluster, or else on this process's threads."""
    with ExitStack() as stack:
        if workers is not None:
            if not (isinstance(workers, Integral) and 1 <= workers <= MAX_WORKERS):
                raise InputError(
                    f"workers must be an integer from 1 to {MAX_WORKERS:,}; got {workers!r:.80}."
                )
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
            client = stack.enter_context(_connected(client, wait)) if isinstance(client, str) else client
            check_cluster(client, wait)
        stack.enter_context(using(client=client, memory_limit=_parse_memory(memory_limit), wait=wait))
        yield


@contextmanager
def local_cluster(n_workers: int, memory_limit: str | int | None) -> "Iterator[Client]":
    """Start workers on loopback, with TLS and no HTTP routes, since other users can reach that too."""
    from distributed import Client, LocalCluster, scheduler, worker

    threads, n_bytes = _worker_share(n_workers, memory_limit)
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
            scheduler_kwargs={"dashboard": False, "extensions": _wanted(scheduler.DEFAULT_EXTENSIONS)},
            extensions=_wanted(worker.DEFAULT_EXTENSIONS),
            security=True,
            preload=[PRELOAD],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        _closing(Client(cluster, set_as_default=False, direct_to_workers=True)) as client,
    ):
        yield client


def _wanted(extensions: dict[str, Any]) -> dict[str, Any]:
    """Return Dask's extensions, with our work stealing, and without spans, which keep timings for ever."""
    from dclust.service.workers.stealing import SparingKeptBlocks

    wanted = {name: extension for name, extension in extensions.items() if name != "spans"}
    return wanted | {"stealing": SparingKeptBlocks} if "stealing" in wanted else wanted


@contextmanager
def _connected(address: str, wait_seconds: float) -> "Iterator[Client]":
    """Connect to a scheduler. TLS comes from Dask's own settings, under `distributed.comm.tls`."""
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
        reason = reason or f"it did not answer within {wait_seconds:g} s."
        raise ClusterError(f"Cannot reach the scheduler at {address}: {reason}") from None
    with _closing(client):
        yield client


@contextmanager
def computing_from_worker(wait: float) -> Iterator[None]:
    """Run the passes inside on the cluster of the worker that calls this.

    The worker's shared client asks other workers directly, and would wait for ever on a frozen one.
    """
    from distributed import Client, get_worker

    worker = get_worker()
    client = Client(
        worker.scheduler.address,
        security=worker.security,
        name="worker",  # by this name, a client presents the worker's certificate
        set_as_default=False,
        direct_to_workers=False,
    )
    with _closing(client), using(client=client, wait=wait):
        yield


@contextmanager
def _closing(client: "Client") -> "Iterator[Client]":
    """Close a client at the end, without waiting for a frozen scheduler to take what is yet to be sent."""
    try:
        yield client
    finally:
        for _ in range(2):  # the second call goes on from where the first was stuck
            with suppress(TimeoutError):
                client.close(timeout=_CLOSING_SECONDS)
