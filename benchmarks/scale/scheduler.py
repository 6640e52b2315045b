"""The scheduler's share of a pass over 10 TB on 1,000 threads, whose tasks do no work."""

import asyncio
import logging
import multiprocessing
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster, Worker

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.execution.reducing import in_parts
from dclust.engine.layout import Layout
from dclust.engine.passes import reduce, together

N_WORKERS, THREADS_EACH = 125, 8
N_FEATURES, N_CLUSTERS = 64, 256
LAYOUT = Layout((10**13 // (4 * N_FEATURES),), (125_000,))
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1h",
}
_ROW = np.zeros((1, N_FEATURES), np.float32)


def _read(listing: np.ndarray, index: int) -> Block:
    return Block(LAYOUT, index, _ROW)


def _count(centres: np.ndarray, block: Block) -> int:
    return 1


def _serve(address: str) -> None:
    async def serve() -> None:
        async with AsyncExitStack() as stack:
            # They all share one real thread, or this machine would do nothing but switch among them.
            thread = stack.enter_context(ThreadPoolExecutor(1))
            for _ in range(N_WORKERS):
                worker = Worker(address, nthreads=THREADS_EACH, memory_limit=0, executor=thread, **LOOPBACK)
                await stack.enter_async_context(worker)
            await worker.finished()

    logging.disable(logging.CRITICAL)
    with dask.config.set(_UNWATCHED):
        asyncio.run(serve())


def scheduler(options: Namespace) -> dict[str, Any]:
    """Processor time of driver and scheduler for a pass over 10 TB, on 125 idle workers of 8 threads."""
    # A reader carries 20 bytes for each chunk.
    listing, centres = np.ones(20 * LAYOUT.n_blocks, np.uint8), np.ones((N_CLUSTERS, N_FEATURES))
    blocks = Blocks.from_reader(partial(_read, listing), LAYOUT, N_FEATURES, _ROW.dtype)
    found: dict[str, Any] = {"blocks": LAYOUT.n_blocks}
    with (
        LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        spawn = multiprocessing.get_context("spawn")
        workers = spawn.Process(target=_serve, args=[cluster.scheduler_address], daemon=True)
        workers.start()
        client.wait_for_workers(N_WORKERS)
        for name, parts in {"fit": [blocks], "write": list(in_parts(blocks).values())}.items():
            before = _counters(cluster)
            assert (
                sum(drive(together(reduce(part, partial(_count, centres)) for part in parts)))
                == LAYOUT.n_blocks
            )
            found |= {f"{name}: {key}": value - before[key] for key, value in _counters(cluster).items()}
        workers.kill()
    return found


def _counters(cluster: LocalCluster) -> dict[str, float]:
    return {
        "tasks": cluster.scheduler.n_tasks,
        "processor seconds": time.process_time(),
        "MB over loopback": psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 1e6,
    }
