"""A process's start and its memory. Settings are changed only in the command and in its workers."""

import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

PRELOAD = "dclust.service.preload"

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
# Dask sets these for a worker that it starts, but the libraries read them as they load.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


@contextmanager
def importing() -> Iterator[None]:
    """Hide what is imported inside from the garbage collector: half a million objects that never die."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def reuse_freed_memory() -> None:
    """Make glibc reuse the memory of one block for the next.

    By default it keeps a heap for each thread, and in Dask's workers it hands each large array back to the
    system, whose page faults then take longer than the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_ARENA_MAX: 1, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**28}.items():
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """Hand free memory back to the system, or a process that runs job after job would never shrink."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def start_fork_server() -> None:
    """Start a process that loads the libraries while this one loads its own. Local workers are its forks.

    It returns at once, and the server ends with this process.
    """
    if sys.platform != "linux":  # system libraries elsewhere do not survive a fork
        return
    from multiprocessing import forkserver

    own = dict(os.environ)
    # The server would look for modules in the working directory, and not where this process does.
    os.environ.update(_ONE_THREAD, PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path))
    forkserver.set_forkserver_preload([PRELOAD, "dclust.cli"])  # a fork runs the command's script again
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # it would answer Ctrl-C with a traceback
    try:
        forkserver.ensure_running()
    except OSError:  # the temporary directory's path may be too long for a socket
        return
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        os.environ.clear()
        os.environ.update(own)
    from dask import config

    config.set({"distributed.worker.multiprocessing-method": "forkserver"})
