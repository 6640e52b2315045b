"""What each process does. All are forks of one that has imported this, so they start at once."""

import asyncio
import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path

import dask
import xarray  # noqa: F401
from distributed import Scheduler, Worker

import dclust.cli
from dclust.engine import layout
from dclust.service import (
    control,
    preload,  # noqa: F401
)
from dclust.service.monitor import monitor
from dclust.service.store import lock
from dclust.service.workers import queueing

# Small blocks give a small job many of them, and short limits let a short freeze outlast each.
layout.MAX_BLOCK_BYTES = 2**11
monitor.TICK_SECONDS = 0.2
lock.LEASE_SECONDS = 15
control.RESTART_SECONDS, control.QUEUE_SECONDS = 10, 20
queueing.BEAT_SECONDS = 3
dask.config.set(
    {
        "distributed.scheduler.worker-ttl": "6s",
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "500ms",
    }
)


def play(log: Path, namespace: str | None, role: Callable[..., None], *arguments: object) -> None:
    """Take a role, in a network namespace if one is named, with all output going to a log."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if namespace is not None:
        with Path("/run/netns", namespace).open() as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"Cannot enter the namespace {namespace}")
    role(*arguments)


def scheduler(host: str, address_file: Path) -> None:
    async def serve() -> None:
        async with Scheduler(host=host, port=0, dashboard=False, dashboard_address=f"{host}:0") as server:
            address_file.write_text(server.address)
            await server.finished()

    asyncio.run(serve())


def worker(host: str, address: str, folder: Path) -> None:
    async def serve() -> None:
        options = {"nthreads": 1, "dashboard_address": f"{host}:0", "local_directory": str(folder)}
        async with Worker(address, host=host, **options) as server:
            await server.finished()

    asyncio.run(serve())


def command(*arguments: object) -> None:
    sys.argv = ["dclust", *map(str, arguments)]
    dclust.cli.main()
