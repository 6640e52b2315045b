"""All that dclust uses of Numba's private names: the cache of a kernel, and its reference counting.

Whatever is wrong with a cached kernel, the only cost is compiling it again.
"""

import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from numba.core.caching import Cache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from dclust.kernels.cache import directory_for

# The option for a function that allocates nothing, whose array arguments need not be counted.
NO_REFERENCE_COUNTS = {"_nrt": False}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached_on_disk(dispatcher: Any) -> Any:
    """Return a function from `numba.njit`, with a `KernelCache` in place of Numba's own."""
    dispatcher._cache = KernelCache(dispatcher.py_func)
    return dispatcher


class KernelCache(Cache):
    """One file with a checksum for each signature of a function.

    Numba's own cache would run damaged machine code, fail on a full disk, and miss an edit to an
    imported module. Its processes also share an index, in which they can mix up signatures.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_func, self._name = function, function.__qualname__
        self._cache_path = directory_for(Path(inspect.getfile(function)))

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
