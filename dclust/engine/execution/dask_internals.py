"""All that dclust uses of Dask's private names."""

from collections.abc import Callable
from typing import Any

from dask._task_spec import convert_legacy_graph
from dask.task_spec import Task


def tasks_of(collection: Any) -> dict[Any, Any]:
    """Return a collection's graph, with every node as a task object that knows its dependencies."""
    return convert_legacy_graph(dict(collection.__dask_graph__()))


def new_task(key: Any, function: Callable[..., Any], *arguments: Any, reads: bool) -> Task:
    """Return a task. One that `reads` goes to any free worker, not to the one that has its arguments."""
    return Task(key, function, *arguments, _data_producer=reads)
