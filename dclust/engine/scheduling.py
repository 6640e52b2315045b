"""Hands a graph to Dask: to the threaded scheduler, or to a cluster."""

import asyncio
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dask import threaded
from threadpoolctl import ThreadpoolController

from dclust.engine.context import Observer, local_threads

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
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


def start(graph: Graph, keys: list[Any], client: "Client") -> list[Any]:
    """Futures for some keys of a graph."""
    with warnings.catch_warnings():
        # A large model travels in the graph on purpose: scattered data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(client.get(graph, keys, sync=False))


def on_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """`map` on this process's threads, for independent calls too brief to repay a graph."""
    numbered = list(enumerate(items))
    n_helpers = min(len(numbered), local_threads()) - 1
    if n_helpers < 1:
        return [function(item) for _, item in numbered]
    waiting, results = iter(numbered), {}

    def work() -> None:
        try:
            for number, item in waiting:
                results[number] = function(item)
        finally:
            deque(waiting, 0)  # after a failure, leaves the others nothing to start

    with blas_threads(1):
        helpers = [_helper_threads(os.getpid(), local_threads()).submit(work) for _ in range(n_helpers)]
        try:
            work()
        finally:
            # One that has not begun may be queued behind this very call.
            for helper in [helper for helper in helpers if not helper.cancel()]:
                helper.result()
    return [results[number] for number, _ in numbered]


@cache
def _helper_threads(process_id: int, n_threads: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(n_threads - 1, "dclust")


def _compute_here(graph: Graph, keys: list[Any], observer: Observer) -> list[Any]:
    def after_task(key: Any, result: Any, graph: Graph, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        observer.advance(done, done + len(state["ready"]) + len(state["waiting"]) + len(state["running"]))

    with blas_threads(1):
        callbacks = [(None, None, None, after_task, None)]
        return list(threaded.get(graph, keys, num_workers=local_threads(), callbacks=callbacks))


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
_thread_pools = cache(ThreadpoolController)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    # The limit is process-wide. A shared stack makes the last pass to end restore the user's setting.
    with _blas_lock:
        _blas_limits.append(_thread_pools().limit(limits=count, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()
