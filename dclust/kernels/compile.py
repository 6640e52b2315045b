"""The decorator of every kernel, and where compiled code is cached."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

_KERNEL_IMPORT = re.compile(rb"^from dclust\.kernels\.(\w+) import", re.MULTILINE)


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` without the GIL or checks on division, cached on disk where that is possible."""
    if function is None:
        return partial(kernel, **options)
    directory = _cache_directory(Path(inspect.getfile(function)))
    # Numba reads this setting when a function is decorated.
    users_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, directory
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=bool(directory), **options)(function)
    finally:
        numba.config.CACHE_DIR = users_directory


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel's inner loop. It is called only from kernels, and compiled into them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    # It allocates nothing, so its array arguments need no reference counting.
    return numba.njit(error_model="numpy", _nrt=False, **options)(function)


@cache
def _cache_directory(source: Path) -> str:
    """Named after all that a file's kernels are built from: Numba itself only watches the one file."""
    root = Path(numba.config.CACHE_DIR or user_cache_path("dclust"))
    directory = root / f"{source.stem}-{_digest(source)[:16]}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return ""
    return str(directory) if os.access(directory, os.W_OK) else ""


@cache
def _digest(source: Path) -> str:
    text = source.read_bytes()
    imported = [_digest(Path(__file__).with_stem(name.decode())) for name in _KERNEL_IMPORT.findall(text)]
    return hashlib.sha256(text + "".join(imported).encode()).hexdigest()
