"""Kill, freeze or cut off a part of a cluster at a random moment of each run, and check what becomes of it.

No run may hang or take back an end that `status` has shown. Each, rerun if it failed, must equal the
undisturbed run in record, result and model, and pass `verify`.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from random import Random
from typing import Any
from uuid import uuid4

import numpy as np
import zarr

import dclust
from benchmarks.faults.cluster import N_WORKERS, Cluster
from benchmarks.faults.network import Host, bridged
from benchmarks.faults.trial import BrokenPromiseError, Fault, Trial, everything

JOB = """
input = { store = "rows.zarr", array = "data" }
step = [{ use = "standardize" }, { use = "kmeans", n_clusters = 5, init = "random", max_iter = 4 }]
output = { store = "undisturbed", report = false }
"""
N_BLOCKS, BLOCK_ROWS = 72, 80


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, for the input, the outputs and the logs")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clusters", type=int, default=4, help="how many trials go on side by side")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--s3", metavar="URL", help="put the outputs here, as the AWS_ variables allow")
    place.add_argument(
        "--namespaces", action="store_true", help="cut workers off instead; it needs root and iproute2"
    )
    return parser.parse_args()


def write_job(folder: Path, seed: int) -> Path:
    rows = np.random.default_rng(seed).normal(size=(N_BLOCKS * BLOCK_ROWS, 6)).astype(np.float32)
    rows[::17, 1] = np.nan
    group = zarr.open_group(folder / "rows.zarr", mode="w")
    group.create_array("data", data=rows, chunks=(BLOCK_ROWS, 6), dimension_names=("row", "feature"))
    (job := folder / "job.toml").write_text(JOB)
    return job


def faults(options: argparse.Namespace) -> list[Fault]:
    """Return each trial's fault. All kinds take turns."""
    harms = ["cut"] if options.namespaces else ["kill", "freeze"]
    kinds = [Fault(*kind) for kind in product(["run", "submit"], harms, ["worker", "driver", "scheduler"])]
    # The driver of `dclust run` shares the scheduler's namespace.
    kinds = [kind for kind in kinds if kind != Fault("run", "cut", "driver")]
    return [kinds[number % len(kinds)] for number in range(options.trials)]


def serve(
    lane: int, pending: Iterator[tuple[int, Fault]], job: Path, undisturbed: Any, options: argparse.Namespace
) -> list[tuple[Fault, str]]:
    """Carry out trials on one cluster until none is left, and return the outcome of each."""
    outcomes, span = [], 60.0  # the moment is drawn from about the seconds that a run takes
    with ExitStack() as stack:
        hosts = stack.enter_context(bridged(N_WORKERS)) if options.namespaces else [Host()] * (N_WORKERS + 1)
        cluster = stack.enter_context(closing(Cluster(job.parent / f"cluster{lane}", hosts)))
        for number, fault in pending:
            random = Random(f"{options.seed} {number}")
            try:
                while True:
                    output = f"{options.s3 or job.parent}/trial{number}-{uuid4().hex[:8]}"
                    (trial := Trial(cluster, job, output, fault.command)).start()
                    began = time.monotonic()
                    if not trial.watch(random.uniform(0, span), lambda trial=trial: trial.end):
                        break
                    span = time.monotonic() - began  # it ended before the moment came, which does not count
                    trial.check(undisturbed)
                stage = trial.run.progress.stage if trial.run and trial.run.progress else "the start"
                trial.suffer(fault, random)
                note = f"at {stage}; interruptions: {len(trial.check(undisturbed).interruptions)}"
                outcome, span = "rerun" if trial.was_rerun else "survived", span * 1.1
            except BrokenPromiseError as error:
                outcome, note = "BROKEN", f"{output}: {error}"
            outcomes.append((fault, outcome))
            print(number, fault.command, fault.harm, fault.victim, outcome, f"({note})", flush=True)
    return outcomes


def main(options: argparse.Namespace) -> int:
    options.folder.mkdir(parents=True)
    job = write_job(options.folder.resolve(), options.seed)
    undisturbed, pending = everything(dclust.run(job)), enumerate(faults(options))
    with ThreadPoolExecutor(options.clusters) as pool:
        lanes = [pool.submit(serve, n, pending, job, undisturbed, options) for n in range(options.clusters)]
        try:
            counts = Counter(outcome for lane in lanes for outcome in lane.result())
        finally:
            list(pending)  # after Ctrl-C, no further trial starts
    for fault in dict.fromkeys(faults(options)):
        found = ", ".join(f"{counts[fault, name]} {name}" for name in ("survived", "rerun", "BROKEN"))
        print(f"{fault.command:7}{fault.harm:7}{fault.victim:10}{found}")
    return any(outcome == "BROKEN" for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main(parse_options()))
