"""The decorators of kernels and of their parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from dclust.kernels.cache import KernelCache


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` without the GIL or checks on division, cached on disk where that is possible."""
    if function is None:
        return partial(kernel, **options)
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel's inner loop. It is called only from kernels, and compiled into them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    # It allocates nothing, so its array arguments need no reference counting.
    return numba.njit(error_model="numpy", _nrt=False, **options)(function)
