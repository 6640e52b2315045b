"""Whether somebody's cluster can run a job, found out before any work starts."""

import asyncio
import time
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dclust.data.storage.folder import TEMPORARY
from dclust.data.storage.objects import objects_at
from dclust.engine.context import current
from dclust.engine.execution.waiting import ask, worker_threads
from dclust.errors import ClusterError, InputError
from dclust.service.store.run_store import RunStore

if TYPE_CHECKING:
    from distributed import Client


def check_cluster(client: "Client", wait_seconds: float) -> None:
    """Wait for a worker, and refuse a cluster whose software differs from this process's."""
    if not worker_threads(client, wait_seconds):
        _wait_for_worker(client, wait_seconds)
    _require_same(client, "Python", "sys:hexversion", wait_seconds)
    _require_same(client, "dclust", "dclust:__version__", wait_seconds)


def _wait_for_worker(client: "Client", wait_seconds: float) -> None:
    deadline = time.monotonic() + wait_seconds
    demand = client.submit(int, pure=False)  # an adaptive cluster starts workers only for tasks
    try:
        while not worker_threads(client, wait_seconds):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster had no worker within {wait_seconds:g} s. Start one, or raise --wait."
                )
            time.sleep(0.1)
    finally:
        demand.release()


def _require_same(client: "Client", name: str, attribute: str, wait_seconds: float) -> None:
    """Refuse a scheduler or worker that has loaded another version. The question needs no dclust there."""

    async def question() -> dict[str, Any]:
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
    for machine, found in ask(client, question, wait_seconds).items():
        if not isinstance(found, OSError) and release(found) != ours:  # that is a worker on its way out
            raise ClusterError(
                f"The {machine} has {release(found)}, but this process has {ours}. Install that everywhere."
            )


def check_storage(client: "Client", store: str | None, output: str, run_id: str) -> None:
    """Refuse workers that cannot read the input, or read and write the run's folder."""

    async def question() -> dict[str, str | None]:
        return await client.run(_storage_fault, store, output, run_id, on_error="ignore")

    for worker, fault in ask(client, question, current().wait).items():
        if fault is not None:
            raise ClusterError(
                f"The worker {worker} {fault.rstrip('.')}. Every worker needs the input and the output at "
                "the same paths or URLs, and credentials of its own."
            )


async def _storage_fault(store: str | None, output: str, run_id: str) -> str | None:
    # On a thread of its own, because the worker's may all be busy and its event loop must not wait.
    return await asyncio.to_thread(_try_storage, store, output, run_id)


def _try_storage(store: str | None, output: str, run_id: str) -> str | None:
    # The job's modules load here on all workers at once, rather than in the first task of each.
    import_module("dclust.service.submission")
    place, probe = RunStore.at(output), f"{TEMPORARY}{uuid4().hex}"
    try:
        if store is not None:
            objects_at(store).folders("")
    except (OSError, InputError) as error:
        return f"cannot read the input: {error}"
    try:
        if place.read(run_id) is None:
            return f"does not see {place.folder_of(run_id).location}"
        place.work.create(probe, b"")
        place.work.remove(probe)
    except (OSError, InputError) as error:
        return f"cannot write the output: {error}"
    return None
