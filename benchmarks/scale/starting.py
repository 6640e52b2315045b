"""The waits before any row is read."""

import shutil
from argparse import Namespace
from statistics import median
from typing import Any

import numpy as np
import zarr

from benchmarks.scale.jobs import PREPARE, clustering
from benchmarks.scale.stores import stored
from benchmarks.scale.watching import command_seconds

N_CHUNKS = 100_000


def _median_seconds(*arguments: Any) -> float:
    return median(command_seconds(*arguments) for _ in range(3))


def start(options: Namespace) -> dict[str, Any]:
    """`dclust --help`, and `dclust plan` on a store of 100,000 chunks."""
    store, job = options.folder / "chunks.zarr", options.folder / "chunks.toml"
    if not (store / f"c.{N_CHUNKS - 1}.0").exists():
        stored(store, (100, 8), 100, lambda n_rows: np.ones((n_rows, 8), np.float32))
        zarr.open_array(store, mode="r+").resize((100 * N_CHUNKS, 8))
        for number in range(1, N_CHUNKS):
            shutil.copyfile(store / "c.0.0", store / f"c.{number}.0")
    steps = PREPARE + clustering("kmeans", 16)
    job.write_text(f'[input]\nstore = "{store.name}"\n[output]\nstore = "unused"\n{steps}')
    return {"seconds for --help": _median_seconds("--help"), "seconds to plan": _median_seconds("plan", job)}
