"""Whole jobs through the command line, on stores larger than their memory."""

import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any
from uuid import uuid4

import zarr

from benchmarks.scale.stores import GROUPS, mixture_store, pixel_store
from benchmarks.scale.watching import dclust

PREPARE = """
[[step]]
use = "standardize"
[[step]]
use = "pca"
n_components = 0.9
"""
METRICS = """
[evaluate]
metrics = ["silhouette", "calinski_harabasz", "davies_bouldin"]
"""


def clustering(use: str, size: Any) -> str:
    return f'[[step]]\nuse = "{use}"\n{"n_components" if use == "gmm" else "n_clusters"} = {size}\n'


def measured(options: Namespace, store: Path, steps: str) -> dict[str, Any]:
    folder = options.folder / f"job-{uuid4().hex}"
    folder.mkdir()
    job = folder / "job.toml"
    job.write_text(f'[input]\nstore = "../{store.name}"\n[output]\nstore = "out"\n{steps}')
    flags = ["--memory-limit", options.memory_limit, *["--workers", options.workers] * bool(options.workers)]
    try:
        plan, run = (dclust(command, job, *flags, store=store) for command in ("plan", "run"))
        labels = zarr.open_array(folder / "out/latest/result.zarr/labels", mode="r")
        assert labels.nchunks_initialized == labels.nchunks
        assert sum(run.answer["cluster_sizes"].values()) == labels.size == zarr.open(store, mode="r").shape[0]
    finally:
        shutil.rmtree(folder)
    return {
        "rows": run.answer["n_rows"],
        "seconds": run.seconds,
        "peak MB": run.peak_bytes / 1e6,
        "planned MB": plan.answer["peak_memory_bytes"] / 1e6,
        "reads": run.reads,
        "planned reads, at most": plan.answer["store_reads"],
        "iterations": run.answer["steps"][-1]["n_iter"],
    }


def kmeans(options: Namespace) -> dict[str, Any]:
    """Standardize, PCA, k-means and three metrics."""
    store = mixture_store(options.folder, options.gigabytes)
    return measured(options, store, PREPARE + clustering("kmeans", GROUPS) + METRICS)


def gmm(options: Namespace) -> dict[str, Any]:
    """Standardize, PCA, a mixture with full covariances and three metrics."""
    store = mixture_store(options.folder, options.gigabytes)
    return measured(options, store, PREPARE + clustering("gmm", GROUPS) + METRICS)


def choose(options: Namespace) -> dict[str, Any]:
    """K-means for each k from 2 to 20."""
    steps = clustering("kmeans", '{ min = 2, max = 20, by = "calinski_harabasz" }')
    return measured(options, mixture_store(options.folder, options.gigabytes), steps)


def wide(options: Namespace) -> dict[str, Any]:
    """Two iterations of 10,000 centres of 1,536 features, whose every summary is 123 MB."""
    store = mixture_store(options.folder, options.gigabytes, 1536, 1000)
    return measured(options, store, clustering("kmeans", 10_000) + "max_iter = 2\n")


def billion(options: Namespace) -> dict[str, Any]:
    """A billion rows of four uint8 features, to stored labels."""
    return measured(options, pixel_store(options.folder, 10**9), clustering("kmeans", GROUPS))
