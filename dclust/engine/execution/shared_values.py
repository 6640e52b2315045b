"""What the passes of one fit have in common is sent, or worked out, once.

Nothing is held for longer than the fit, so no later fit can meet a stale value.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from dask.task_spec import DataNode

_held: ContextVar[dict[Any, Any]] = ContextVar("dclust_held")
_to_release: ContextVar[WeakSet[Any]] = ContextVar("dclust_to_release")


@contextmanager
def holding() -> Iterator[None]:
    """Let the passes inside share values through `held`."""
    found: dict[Any, Any] = {}
    token = _held.set(found)
    try:
        yield
    finally:
        _held.reset(token)
        found.clear()  # a traceback would otherwise keep it on the cluster


def held() -> dict[Any, Any]:
    """Return the fit's shared values, or futures of them. Outside a fit they are dropped at once."""
    return _held.get({})


@contextmanager
def releasing() -> Iterator[None]:
    """Free at the end, if not before, the blocks that are kept on a cluster inside.

    Dropping them is not enough: an import or a compilation leaves cycles that hold its callers' frames.
    """
    futures: WeakSet[Any] = WeakSet()
    token = _to_release.set(futures)
    try:
        yield
    finally:
        _to_release.reset(token)
        for future in futures:
            future.release()


def released_later(futures: list[Any]) -> list[Any]:
    _to_release.get(WeakSet()).update(futures)
    return futures


def literal_keys(graph: Mapping[Any, Any]) -> set[Any]:
    """Return the keys of the data that a graph carries, as that of `dask.array.from_array` does."""
    return {key for key, node in graph.items() if isinstance(node, DataNode)}


def common_keys(graph: Mapping[Any, Any], probes: list[Any]) -> set[Any]:
    """Return the keys of results that all these blocks take, such as the mean in `x - x.mean()`.

    A pass has them in memory from its first block to its last anyway.
    """
    common = set.intersection(*(_upstream(graph, key, set()) for key in probes))
    # Every chunk of x is common too, through the mean, but only one block reaches it any other way.
    return common.intersection(*(_upstream(graph, key, common) for key in probes))


def _upstream(graph: Mapping[Any, Any], key: Any, ends: set[Any]) -> set[Any]:
    found, waiting = set(), [key]
    while waiting:
        if (key := waiting.pop()) in graph and key not in found:
            found.add(key)
            waiting += () if key in ends else getattr(graph[key], "dependencies", ())
    return found
