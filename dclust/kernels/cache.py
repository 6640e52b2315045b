"""Compiled kernels on disk. Whatever is wrong with the cache, the only cost is compiling again."""

import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core.caching import Cache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from platformdirs import user_cache_path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Where a module can be named: in an import statement, which may span lines, or after a dot.
_NAMING = re.compile(rb"\bfrom\s+\w+|\bimport\b(?:\([^)]*\)|\\\r?\n|.)*|\.\w+")


class KernelCache(Cache):
    """One file with a checksum for each signature of a function.

    Numba's own cache would run damaged machine code, fail on a full disk, and miss an edit to an
    imported module. Its processes also share an index, in which they can mix up signatures.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_func, self._name = function, function.__qualname__
        self._cache_path = _directory(Path(inspect.getfile(function)))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        key = self._index_key(signature, target_context.codegen())
        with suppress(OSError):
            stored = self._file(key).read_bytes()
            checksum, pickled = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(pickled).digest():
                stored_key, parts = pickle.loads(pickled)
                return CompileResult._rebuild(target_context, *parts) if stored_key == key else None
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses in this process
            return
        key = self._index_key(signature, compiled.codegen)
        pickled, temporary = dumps((key, compiled._reduce())), self._cache_path / uuid4().hex
        with suppress(OSError):
            self._cache_path.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(hashlib.sha256(pickled).digest() + pickled)
                temporary.replace(self._file(key))
            finally:
                temporary.unlink(missing_ok=True)

    def _file(self, key: Any) -> Path:
        variant = hashlib.sha256(repr((self._py_func.__code__.co_firstlineno, key)).encode()).hexdigest()
        return self._cache_path / f"{self._py_func.__name__}-{variant[:16]}"


@cache
def _directory(source: Path) -> Path:
    """Return a directory that is named after all that a file's kernels are built from."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__}".encode())
    for file in sorted(_sources(source)):
        digest.update(_text(file))
    root = Path(numba.config.CACHE_DIR or user_cache_path("dclust"))
    return root / f"{source.stem}-{digest.hexdigest()[:16]}"


def _sources(source: Path) -> set[Path]:
    """Return the file and each kernel module that it may reach, directly or not.

    Modules are matched by their last name alone, which errs towards too many, and is quicker than parsing.
    """
    found, new = set(), {source}
    while new:
        found |= new
        names = {"__init__"}.union(*map(_names_in, new))
        new = {file for name, file in _modules() if name in names} - found
    return found


@cache
def _modules() -> list[tuple[str, Path]]:
    return [(file.stem, file) for file in Path(sys.modules["dclust.kernels"].__path__[0]).rglob("*.py")]


@cache
def _names_in(file: Path) -> set[str]:
    return set(re.findall(r"\w+", b" ".join(_NAMING.findall(_text(file))).decode()))


_text = cache(Path.read_bytes)
