"""Fast, distributed batch clustering of arrays stored in Zarr."""

from importlib import import_module
from typing import Any

from dclust.algorithms.registry import ALGORITHMS
from dclust.errors import DclustWarning, InputChangedError, InputError

__version__ = "0.2.0"

# Names load on first use, because start-up is half of a short job.
_HOMES = {entry.class_name: entry.module for entry in ALGORITHMS.values()} | {
    "Table": "dclust.data.table.table",
    "choose_k": "dclust.algorithms.choose_k.choose_k",
    "open_table": "dclust.data.table.opening",
    "run": "dclust.service.runner",
    "submit": "dclust.service.submission",
    "Run": "dclust.service.store.record",
    "open_result": "dclust.service.store.result_reader",
    "load_model": "dclust.service.store.model",
    **dict.fromkeys(["status", "wait", "cancel", "logs", "runs"], "dclust.service.control"),
    **dict.fromkeys(["verify", "promote", "pin"], "dclust.service.upkeep"),
    **dict.fromkeys(
        ["ClusterError", "DamagedRunError", "OutputBusyError", "RunCancelledError", "RunTimeoutError"],
        "dclust.errors",
    ),
}
_SUBMODULES = ("metrics", "plot")

__all__ = ["DclustWarning", "InputChangedError", "InputError"]
__all__.extend([*_HOMES, *_SUBMODULES])


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"dclust.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'dclust' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
