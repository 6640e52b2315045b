"""Values as JSON and named arrays, for saved models and checkpoints. Decoding runs no foreign code."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import import_module
from math import isfinite
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dclust.algorithms.base import Estimator
from dclust.algorithms.registry import ALGORITHMS
from dclust.errors import InputError
from dclust.lazy_names import public_names

Arrays = dict[str, np.ndarray]

_RECORD_MODULES = re.compile(r"dclust\.(algorithms|metrics|engine|kernels|report|service)(\.[a-z]\w*)+")
# What models and report data may hold. A tag never changes, wherever its class moves and whatever its name.
TAGS = {name: f"{public_names('dclust')[name]}.{name}" for name in ALGORITHMS.values()} | {
    "Model": "dclust.service.store.model.Model",
    "Profile": "dclust.service.store.model.Profile",
    "Sketch": "dclust.report.sketch.Sketch",
    "Cloud": "dclust.report.cloud.Cloud",
    "LabelMap": "dclust.report.maps.LabelMap",
    "Agreement": "dclust.report.tables.Agreement",
    "Portraits": "dclust.report.tables.Portraits",
}
_TAG_OF = {path: tag for tag, path in TAGS.items()}
_NUMERIC_KINDS = "biufc"


class NotStorableError(TypeError):
    pass


def encode(value: Any, name: str = "value", whole: bool = False) -> tuple[Any, Arrays]:
    """Return a value as a JSON tree, and the arrays that the tree names.

    An estimator is its parameters and its model. `whole` is for checkpoints, which only the same release
    reads: it keeps all that a fit has set, and takes any of dclust's records, by its module's path.
    """
    encoder = _Encoder(whole)
    return encoder.tree(value, name), encoder.arrays


class _Encoder:
    def __init__(self, whole: bool) -> None:
        self.whole = whole
        self.arrays: Arrays = {}

    def tree(self, value: Any, name: str) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return {"scalar": self.tree(value.item(), name), "dtype": value.dtype.name}
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value, name)
        if _RECORD_MODULES.fullmatch(type(value).__module__):
            return self._record(value, name)
        if type(value) in (list, tuple):
            items = [self.tree(item, f"{name}.{number}") for number, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if type(value) is dict:
            return {"dict": self.tree([list(item) for item in value.items()], name)}
        if hasattr(value, "__array__"):  # a parameter from pandas or xarray
            return self._array(np.asarray(value), name)
        raise NotStorableError(f"{name} is a {type(value).__name__}, which dclust cannot store.")

    def _array(self, array: np.ndarray, name: str) -> Any:
        if array.dtype.kind in _NUMERIC_KINDS and array.size and array.ndim:
            self.arrays[name] = array
            return {"array": name}
        if array.dtype.kind not in _NUMERIC_KINDS + "OUT":
            raise NotStorableError(f"{name} is an array of {array.dtype}, which dclust cannot store.")
        dtype = "T" if array.dtype.kind == "T" else array.dtype.str
        return {"items": self.tree(array.ravel().tolist(), name), "shape": array.shape, "dtype": dtype}

    def _record(self, value: Any, name: str) -> Any:
        path = f"{type(value).__module__}.{type(value).__name__}"
        if not (_is_record(type(value)) if self.whole else path in _TAG_OF):
            raise NotStorableError(f"{name} is a {type(value).__name__}, which dclust cannot store.")
        given = getattr(value, "_fields", None) or [field.name for field in fields(value) if field.init]
        tree: dict[str, Any] = {
            **({"tag": _TAG_OF[path]} if path in _TAG_OF else {"path": path}),
            "fields": {key: self.tree(getattr(value, key), f"{name}.{key}") for key in given},
        }
        if isinstance(value, Estimator):
            fitted = [key for key in vars(value) if key not in given]
            if not self.whole:
                fitted = [key for key in fitted if key.endswith("_") and key not in value.per_row_attributes]
            tree["fitted"] = {key: self.tree(vars(value)[key], f"{name}.{key}") for key in fitted}
        return tree


def decode(tree: Any, read_array: Callable[[str], np.ndarray]) -> Any:
    """Return the value that `encode` made a tree of."""

    def inner(node: Any) -> Any:
        return decode(node, read_array)

    match tree:
        case list():
            return [inner(item) for item in tree]
        case {"scalar": value, "dtype": dtype}:
            return np.dtype(dtype).type(inner(value))
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return read_array(name)
        case {"items": items, "shape": shape, "dtype": dtype}:
            return np.array(inner(items), dtype).reshape(shape)
        case {"tuple": items}:
            return tuple(inner(items))
        case {"dict": items}:
            return dict(inner(items))
        case {"fields": given}:
            record: Any = _record_class(tree)(**{key: inner(node) for key, node in given.items()})
            if isinstance(record, Estimator):
                record.__dict__.update({key: inner(node) for key, node in tree["fitted"].items()})
            return record
        case dict():
            raise InputError(
                f"The stored value with the keys {sorted(tree)} is of no kind that dclust writes."
            )
    return tree


def packed(header: Any, arrays: Arrays) -> bytes:
    """Return trees and their arrays as one .npz file."""
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(file := io.BytesIO(), allow_pickle=False, header=text, **arrays)
    return file.getvalue()


def unpacked(data: bytes) -> tuple[Any, Arrays] | None:
    """Return the header and the arrays of a `packed` file, or None if it is damaged."""
    try:
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        return json.loads(arrays.pop("header").tobytes()), arrays
    except (BadZipFile, EOFError, KeyError, ValueError):
        return None


def _is_record(kind: type) -> bool:
    return is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _record_class(tree: dict[str, Any]) -> type:
    # Format 1 stored module paths, whose last parts became the tags.
    tag = tree["class"].rpartition(".")[2] if "class" in tree else tree.get("tag")
    path = TAGS.get(tag, tag) if tag else tree["path"]
    module, _, name = path.rpartition(".")
    try:
        kind = getattr(import_module(module), name) if _RECORD_MODULES.fullmatch(module) else None
    except (ImportError, AttributeError):
        kind = None
    # A module's namespace also holds the foreign classes that it imports.
    if not (isinstance(kind, type) and kind.__module__ == module and _is_record(kind)):
        raise InputError(f"The stored value names the class {path!r}, which is not one of dclust's records.")
    return kind
