"""The heartbeat of a run that waits for a thread. Workers give it, so it ends if their scheduler does."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from dclust.engine.context import current
from dclust.engine.execution.waiting import ask, worker_threads
from dclust.errors import ClusterError
from dclust.service.store.record import Run, now
from dclust.service.store.run_store import RunStore

if TYPE_CHECKING:
    from distributed import Client

BEAT_SECONDS = 10.0
_LONGEST_SECONDS = 3600
_N_WORKERS = 3  # since any one may be lost


def keep_queued(client: "Client", output: RunStore, run: Run) -> None:
    """Have a few workers renew a run's record for as long as it is queued, up to an hour."""
    workers = list(worker_threads(client))[:_N_WORKERS]
    arguments = str(output), run.run_id, run.attempt, BEAT_SECONDS
    with suppress(ClusterError):  # one is frozen, and the others have begun
        ask(
            client,
            lambda: client.run(_beat, *arguments, workers=workers, wait=False, on_error="ignore"),
            current().wait,
        )


async def _beat(location: str, run_id: str, attempt: str, interval: float) -> None:
    """Runs on a worker's event loop, which needs no free thread and cancels it as the worker closes."""
    deadline, is_queued = time.monotonic() + _LONGEST_SECONDS, True

    def renewed(stored: Run | None) -> Run | None:
        nonlocal is_queued
        if stored is None or (stored.status, stored.attempt) != ("queued", attempt):
            is_queued = False
        elif (now() - stored.updated).total_seconds() > interval / 2:  # or another worker has just done it
            return stored.model_copy(update={"updated": now()})
        return None

    while is_queued and time.monotonic() < deadline:
        with suppress(OSError):
            await asyncio.to_thread(RunStore.at(location).update, run_id, renewed)
        await asyncio.sleep(interval)
