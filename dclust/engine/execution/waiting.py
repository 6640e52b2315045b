"""Every wait on a cluster. Dask's own calls wait for ever on a scheduler that is frozen or has no worker."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from dclust.engine.context import Observer, current
from dclust.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

# Time is counted in these steps, so that what passes while this process is itself frozen does not count.
_POLL_SECONDS = 0.25
_POLLS_PER_LOOK = 8
# A scheduler that takes in a large graph is silent for a while. Dask allows a worker as long.
SILENCE_SECONDS = 300.0


def ask(client: "Client", question: Callable[[], Awaitable[Any]], seconds: float | None = None) -> Any:
    """Return the answer to a question that is asked on the client's event loop.

    Meanwhile the observer may stop the wait. After `seconds` it ends with a `ClusterError`.
    """
    context = current()
    limit = max(context.wait, SILENCE_SECONDS) if seconds is None else seconds

    def meanwhile(n_polls: int) -> None:
        context.observer.check()
        if client.status != "running":
            raise ClusterError("The connection to the scheduler was lost.")
        if n_polls * _POLL_SECONDS > limit:
            raise ClusterError(f"Some part of the cluster did not answer within {limit:g} s.")

    return _answer(client, question, meanwhile)


def worker_threads(client: "Client", seconds: float | None = None) -> dict[str, int]:
    """Return each worker's number of threads, by its address."""
    return ask(client, client.nthreads, seconds)


def worker_details(client: "Client") -> list[dict[str, Any]]:
    """Return what the scheduler knows of each worker."""
    identity = ask(client, partial(cast("Any", client.scheduler).identity, n_workers=-1))
    return list(identity["workers"].values())


def gather(client: "Client", futures: list[Any], observer: Observer) -> list[Any]:
    """Return the futures' results. Fail once the cluster has had no worker for the context's `wait`."""
    limit, last_with_worker = current().wait, 0

    def meanwhile(n_polls: int) -> None:
        nonlocal last_with_worker
        observer.check()
        observer.advance(sum(future.done() for future in futures), len(futures))
        if n_polls % _POLLS_PER_LOOK:
            return
        if worker_threads(client):
            last_with_worker = n_polls
        elif (n_polls - last_with_worker - _POLLS_PER_LOOK) * _POLL_SECONDS >= limit:
            raise ClusterError(f"The cluster has had no worker for {limit:g} s.")

    return list(_answer(client, partial(client.gather, futures), meanwhile))


def _answer(
    client: "Client", question: Callable[[], Awaitable[Any]], meanwhile: Callable[[int], None]
) -> Any:
    async def asking() -> Any:
        return await question()  # on its own loop, a client's methods return awaitables

    answer = asyncio.run_coroutine_threadsafe(asking(), cast("Any", client.loop).asyncio_loop)
    polls = count(1)
    try:
        # Waiting by timeouts that raise would leave cycles, which hold kept blocks until the collector runs.
        while wait([answer], _POLL_SECONDS).not_done:
            meanwhile(next(polls))
        return answer.result()
    finally:
        answer.cancel()
