"""Collects the warnings of one run, though several runs may share a worker's process."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from dclust.errors import DclustWarning

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("dclust_listener", default=None)
_lock = threading.Lock()
_hook = ExitStack()
_n_listening = 0


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Hand dclust's warnings on this thread to the listener, whatever the filters say."""
    global _n_listening
    with _lock:
        # Filters are process-wide, so the first run in sets them and the last one out restores them.
        if not _n_listening:
            _hook.enter_context(warnings.catch_warnings(action="always", category=DclustWarning))
            warnings.showwarning = partial(_route, warnings.showwarning)
        _n_listening += 1
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
        with _lock:
            _n_listening -= 1
            if not _n_listening:
                _hook.close()


def _route(show: Callable[..., None], message: Any, category: type[Warning], *rest: Any) -> None:
    if (listener := _listener.get()) and issubclass(category, DclustWarning):
        listener(str(message))
    else:
        show(message, category, *rest)
