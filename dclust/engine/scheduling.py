"""Hands a graph to Dask: to the threaded scheduler, or to a cluster."""

import asyncio
import heapq
import warnings
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any, cast

from dask import threaded
from dask.optimization import cull

from dclust.engine.context import Observer, local_threads
from dclust.engine.merging import Span
from dclust.engine.threads import (
    blas_threads,
)

if TYPE_CHECKING:
    from distributed import Client

Graph = dict[Any, Any]

_POLL_SECONDS = 0.25


def compute(graph: Graph, keys: list[Any], client: "Client | None", observer: Observer) -> list[Any]:
    if client is None:
        return _compute_here(graph, keys, observer)
    futures = start(graph, keys, client)
    # Waiting by timeouts that raise would leave cycles, which hold kept blocks until the collector runs.
    results = asyncio.run_coroutine_threadsafe(
        client.gather(futures, asynchronous=True), cast("Any", client.loop).asyncio_loop
    )
    try:
        while wait([results], _POLL_SECONDS).not_done:
            observer.advance(sum(future.done() for future in futures), len(futures))
        return list(results.result())
    finally:
        results.cancel()
        # A traceback would otherwise keep abandoned tasks alive on the cluster.
        for future in futures:
            future.release()


def start(graph: Graph, keys: list[Any], client: "Client", **placing: Any) -> list[Any]:
    """Futures for some keys of a graph."""
    with warnings.catch_warnings():
        # A large model travels in the graph on purpose: scattered data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(client.get(graph, keys, sync=False, **placing))


def start_evenly(
    graph: Graph, keys: list[Any], sizes: list[int], workers: set[str], client: "Client"
) -> list[Any]:
    """For results that stay where they are made. Tasks that only read are shared out by those `sizes`.

    Left to the scheduler, a worker that is busy for a moment would get none, and another twice its share.
    """
    loads = [(0, worker) for worker in sorted(workers)]
    if not loads or not all(graph[key].data_producer for key in keys):
        return start(graph, keys, client)
    places = {}
    for key, size in zip(keys, sizes, strict=True):
        load, places[key] = loads[0]
        heapq.heapreplace(loads, (load + size, places[key]))
    return start_on(graph, places, client)


def start_on(graph: Graph, places: dict[Any, str], client: "Client") -> list[Any]:
    """Futures for keys that each run on a given worker, as long as it is there."""
    shares: dict[str, list[Any]] = {}
    for key, worker in places.items():
        shares.setdefault(worker, []).append(key)
    futures: dict[Any, Any] = {}
    for worker, own in shares.items():
        started = start(cull(graph, own)[0], own, client, workers=[worker], allow_other_workers=True)
        futures.update(zip(own, started, strict=True))
    return [futures[key] for key in places]


def evening_moves(holders: dict[Span, str], workers: set[str]) -> dict[Span, str]:
    """New places for some spans, so that the workers' shares come closer."""
    loads, moves = dict.fromkeys([*workers, *holders.values()], 0), {}
    for span, holder in holders.items():
        loads[holder] += span.size
    even = sum(loads.values()) / len(workers)
    for span in sorted(holders, key=lambda span: -span.size):
        holder, lightest = holders[span], min(workers, key=loads.__getitem__)
        if loads[holder] > even and loads[lightest] + span.size < loads[holder]:
            loads[holder] -= span.size
            loads[lightest] += span.size
            moves[span] = lightest
    return moves


def _compute_here(graph: Graph, keys: list[Any], observer: Observer) -> list[Any]:
    def after_task(key: Any, result: Any, graph: Graph, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        observer.advance(done, done + len(state["ready"]) + len(state["waiting"]) + len(state["running"]))

    with blas_threads(1):
        callbacks = [(None, None, None, after_task, None)]
        return list(threaded.get(graph, keys, num_workers=local_threads(), callbacks=callbacks))
