"""Hands a graph to Dask: to the threaded scheduler, or to a cluster."""

import warnings
from typing import TYPE_CHECKING, Any

from dask import threaded

from dclust.engine.context import Observer, local_threads
from dclust.engine.execution.waiting import gather
from dclust.engine.threads import blas_threads

if TYPE_CHECKING:
    from distributed import Client

Graph = dict[Any, Any]


def compute(graph: Graph, keys: list[Any], client: "Client | None", observer: Observer) -> list[Any]:
    """Return the results of some keys of a graph, from a cluster or else from this process's threads."""
    if client is None:
        return _compute_here(graph, keys, observer)
    futures = start(graph, keys, client)
    try:
        return gather(client, futures, observer)
    finally:
        # A traceback would otherwise keep abandoned tasks alive on the cluster.
        for future in futures:
            future.release()


def start(graph: Graph, keys: list[Any], client: "Client", **placing: Any) -> list[Any]:
    """Send a graph to a cluster, and return futures for some of its keys."""
    with warnings.catch_warnings():
        # A large model travels in the graph on purpose: scattered data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(client.get(graph, keys, sync=False, **placing))


def _compute_here(graph: Graph, keys: list[Any], observer: Observer) -> list[Any]:
    def after_task(key: Any, result: Any, graph: Graph, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        observer.advance(done, done + len(state["ready"]) + len(state["waiting"]) + len(state["running"]))

    with blas_threads(1):
        callbacks = [(None, None, None, after_task, None)]
        return list(threaded.get(graph, keys, num_workers=local_threads(), callbacks=callbacks))
