"""This process's threads, for work that is too brief for a graph or that lies within one task."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from dclust.engine.context import local_threads

T = TypeVar("T")

# A thread is worth starting for this many multiplications.
_PIECE_WORK = 2**26
# Up to this size BLAS's threads gain little, and they spin on afterwards, in the way of ours.
_SERIAL_SIZE = 1500

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
_thread_pools = cache(ThreadpoolController)


def on_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Map a function on this process's threads, for independent calls too brief to repay a graph."""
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
    """Return this process's pool. It is keyed by the process, since threads do not survive a fork."""
    return ThreadPoolExecutor(n_threads - 1, "dclust")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to a number of threads inside."""
    # The limit is process-wide. A shared stack makes the last pass to end restore the user's setting.
    with _blas_lock:
        _blas_limits.append(_thread_pools().limit(limits=count, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


def blas_threads_for(matrix: Sized) -> AbstractContextManager[None]:
    """Give BLAS as many threads as help in decomposing a square matrix."""
    return blas_threads(local_threads() if len(matrix) > _SERIAL_SIZE else 1)


def thread_cuts(n_items: int, work_each: int, each: int = 4) -> list[slice]:
    """Return even pieces for `on_threads`: a few for `each` thread, or one when there is little to do."""
    n_pieces = max(1, min(n_items * work_each // _PIECE_WORK, each * local_threads()))
    return strips(n_items, max(1, -(-n_items // n_pieces))) or [slice(0, 0)]


def strips(n_items: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, n_items)) for start in range(0, n_items, step)]


def on_strips(function: Callable[[slice], object], n_rows: int, work_each: int, step: int) -> None:
    """Call a function on strips of `step` rows. They are the same on any number of threads."""
    every = strips(n_rows, step)
    on_threads(
        lambda cut: [function(strip) for strip in every[cut]], thread_cuts(len(every), step * work_each)
    )
