"""Keeps workers of another release, which may join at any time, from doing a run's work.

Releases find `on_release` in one another by its name, so it must stay here and keep its arguments.
"""

import sys
from collections.abc import Callable
from typing import Any

from dclust.errors import ClusterError


def this_release() -> str:
    return sys.modules["dclust"].__version__


def on_release(release: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, provided that this process has the given release of dclust."""
    if release != this_release():
        raise ClusterError(
            f"A worker has dclust {this_release()}, but the run has dclust {release}. "
            "Install that everywhere."
        )
    return function(*arguments)
