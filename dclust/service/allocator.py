"""Makes glibc reuse the memory of one block for the next, in the processes that are dclust's own.

By default it keeps a heap for each thread, and in Dask's workers it hands each large array back to the
system, whose page faults then take longer than the arithmetic. `dask worker --preload` takes this module.
"""

import ctypes
import platform
from typing import Any

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h


def reuse_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_ARENA_MAX: 1, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**28}.items():
            ctypes.CDLL(None).mallopt(option, value)


def dask_setup(worker: Any) -> None:
    reuse_freed_memory()
