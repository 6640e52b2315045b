"""Loading the libraries, which is half of a short job. Only the command and its workers do it this way."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

# scikit-learn imports these as it loads, for functions that few jobs call. They take most of its time.
_POSTPONED = ("scipy.stats", "pandas")


@contextmanager
def importing() -> Iterator[None]:
    """Libraries make half a million objects that are never garbage, so the collector need not see them."""
    gc.disable()
    try:
        import_postponing("sklearn", _POSTPONED)
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_postponing(name: str, postponed: tuple[str, ...]) -> None:
    """Import a module, but not yet some of those that it imports. All later imports get the real ones.

    The standard library's `LazyLoader` will not do, since an import statement itself sets it off.
    """
    stand_ins = [_StandIn(other) for other in postponed if other not in sys.modules]
    sys.modules.update({stand_in.__name__: stand_in for stand_in in stand_ins})
    try:
        import_module(name)
    finally:
        for stand_in in stand_ins:
            stand_in.withdraw()


class _StandIn(ModuleType):
    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)
