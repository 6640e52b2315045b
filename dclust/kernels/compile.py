"""The decorators of kernels and of their parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from dclust.kernels.numba_internals import NO_REFERENCE_COUNTS, cached_on_disk


def kernel(function: Callable[..., Any] | None = None, /, allocates: bool = True, **options: Any) -> Any:
    """Compile as `numba.njit` does, without the GIL or checks on division, and cache the code on disk.

    A kernel that `allocates` no array is spared the counting of references.
    """
    if function is None:
        return partial(kernel, allocates=allocates, **options)
    options |= {} if allocates else NO_REFERENCE_COUNTS
    return cached_on_disk(numba.njit(nogil=True, error_model="numpy", **options)(function))


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a part of an inner loop into the kernels that call it. It must allocate nothing."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **NO_REFERENCE_COUNTS, **options)(function)
