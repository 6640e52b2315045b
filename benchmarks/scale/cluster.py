"""What a cluster costs beside threads, on this machine."""

import shutil
import time
from argparse import Namespace
from collections import Counter
from functools import partial
from statistics import median
from typing import Any

import dask
import dask.array as da
import psutil

import dclust
from benchmarks.data import mixture
from benchmarks.scale.stores import GROUPS, mixture_store
from benchmarks.scale.watching import seconds
from dclust.data.table.from_arrays import as_table
from dclust.engine.context import using
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import count_rows
from dclust.service.workers.connecting import local_cluster


def bytes_between_workers(client: Any) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def overhead(options: Namespace) -> dict[str, Any]:
    """Passes that do no work, over rows that two workers hold; then where a real fit moves them."""
    table = dclust.open_table(mixture_store(options.folder, 1.6))
    with local_cluster(2, None) as client, using(client=client):
        blocks = keep(as_table(table).blocks)
        times = [seconds(lambda: drive(count_rows(blocks))) for _ in range(100)]
        held: Counter[str] = Counter()
        holders = client.who_has(list(blocks.kept.spans.values()))
        for span, future in blocks.kept.spans.items():
            held.update(dict.fromkeys(holders[future.key], span.size))
        drive(dclust.KMeans(128, init="random", n_init=1, max_iter=10, random_state=0).fitting(blocks))
        return {
            "median ms per pass": 1e3 * median(times),
            "90th percentile": 1e3 * sorted(times)[90],
            "blocks on each worker": sorted(held.values()),
            "MB between workers": bytes_between_workers(client) / 1e6,
        }


def speedup(options: Namespace) -> dict[str, Any]:
    """One fit on one worker and on two, each of one thread, and on two threads."""
    table = dclust.open_table(mixture_store(options.folder, 1.6))
    warm_up = dclust.open_table(mixture_store(options.folder, 0.1))
    model, found = dclust.KMeans(256, init="random", n_init=1, max_iter=20, random_state=0), {}
    for n_workers in (1, 2):
        with local_cluster(2, None) as client, using(client=client):
            client.cluster.scale(n_workers)
            while len(client.nthreads()) > n_workers:
                time.sleep(0.1)
            model.fit(warm_up)
            found[f"seconds on {n_workers}"] = seconds(partial(model.fit, table))
    with dask.config.set(num_workers=2):
        model.fit(warm_up)
        found["seconds on threads"] = seconds(partial(model.fit, table))
    return found | {"from one worker to two": found["seconds on 1"] / found["seconds on 2"]}


def arrays(options: Namespace) -> dict[str, Any]:
    """Fits of 200 MB Dask arrays on two workers whose memory holds only a part of the rows."""
    rows, found = mixture(800_000, 64, GROUPS), {}
    given = da.from_array(rows, chunks=(50_000, 64), name=False)
    stored = da.from_zarr(mixture_store(options.folder, 0.2))
    model = dclust.KMeans(GROUPS, init=rows[:GROUPS], max_iter=10, tol=0)
    with local_cluster(2, "1700MB") as client, using(client=client):
        for name, array in {
            "from_zarr": stored,
            "anomalies": stored - stored.mean(0),
            "from_array": given,
        }.items():
            before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            found[f"{name}: seconds"] = seconds(partial(model.fit, array))
            sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
            found[f"{name}: MB over loopback"] = sent / 1e6
    return found


def repeated(options: Namespace) -> dict[str, Any]:
    """Resident memory over 50 jobs in a row on one cluster."""
    output, found = options.folder / "repeated", {}
    job = {
        "input": {"store": str(mixture_store(options.folder, 0.03))},
        "step": [{"use": "standardize"}, {"use": "pca", "n_components": 8}, {"use": "kmeans"}],
        "output": {"store": str(output)},
    }
    with local_cluster(2, None) as client:
        workers = list(client.run(lambda: psutil.Process().pid).values())
        for number in range(1, 51):
            dclust.run(job | {"seed": number}, client=client)
            if number == 1 or number % 10 == 0:
                sizes = [psutil.Process(pid).memory_info().rss // 10**6 for pid in (None, *workers)]
                found[f"MB after job {number} (driver with scheduler, workers)"] = sizes
        time.sleep(0.5)
        found["tasks left"] = len(client.cluster.scheduler.tasks)
    shutil.rmtree(output)
    return found
