"""Writes what the installed release stores, as an archive that every later release must open.

    python tests/formats/write_fixture.py tests/formats/version_N.tar.xz

Run it once for each released format, from a checkout of that release, and never change the archive.
"""

import multiprocessing
import os
import shutil
import socket
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import dclust
from dclust.service.monitor.display import Display

FOLDER = Path("/tmp/dclust-fixture")  # records hold absolute paths, so the place is a neutral one
CENTRES = np.array([[10, 10, 10], [30, 10, 30], [10, 30, 30], [60, 50, 50]])
THREE = {"n_clusters": 3}
JOBS = {
    "kmeans": ["clip", "log", "standardize", "pca", ("kmeans", THREE)],
    "cosine": ["standardize", "normalize", ("kmeans", THREE | {"metric": "cosine"})],
    "range": ["minmax", ("kmeans", {"n_clusters": {"max": 5}})],
    "minibatch_kmeans": [("minibatch_kmeans", THREE)],
    "isodata": [("isodata", {"expected_clusters": 3})],
    "gmm": [("gmm", {"n_components": 3})],
    "gmm_diag": [("gmm", {"n_components": 3, "covariance_type": "diag"})],
    "som": [("som", {"shape": [1, 3]})],
    "agglomerative": [("agglomerative", THREE)],
    "landmarks": [("agglomerative", THREE | {"n_landmarks": 30})],
    "spectral": [("spectral", THREE)],
    "dbscan": [("dbscan", {"eps": 3})],
    "affinity_propagation": ["affinity_propagation"],
    "kernel_kmeans": [("kernel_kmeans", THREE)],
    "kernel_landmarks": [("kernel_kmeans", THREE | {"n_landmarks": 30})],
    "tsne": [("tsne", {"perplexity": 10})],
}


def write_input(name, groups):
    """Four lines of ten pixels for each group, with a gap."""
    truth = np.repeat(groups, 40).reshape(-1, 10)
    values = CENTRES[truth] + np.random.default_rng(0).normal(size=(*truth.shape, 3))
    values[0, 0] = np.nan
    arrays = {"data": (("y", "x", "band"), values.astype("f4")), "truth": (("y", "x"), truth)}
    coords = {"y": np.arange(len(truth)) * 30.0, "band": ["red", "green", "blue"]}
    xr.Dataset(arrays, coords).to_zarr(FOLDER / name, mode="w", zarr_format=2)


def job(name, steps, store="in.zarr", **more):
    pairs = [(step, {}) if isinstance(step, str) else step for step in steps]
    return {
        "input": {"store": FOLDER / store, "array": "data", "features": ["band"], "truth": "truth"},
        "step": [{"use": use} | parameters for use, parameters in pairs],
        "output": {"store": FOLDER / name, "exemplars": 2 * (name != "tsne")},
        "nightly": {},
    } | more


class Dying(Display):
    def log(self, line):
        if line == "save":
            time.sleep(4)  # until the checkpoints are stored
            os._exit(1)


def run_and_die():
    dclust.run(job("interrupted", JOBS["kmeans"]), force=True, display=Dying())


socket.gethostname = lambda: "fixture"

if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    write_input("in.zarr", [0, 1, 2])
    others = np.random.default_rng(1).uniform(5, 35, (50, 3)).astype("f4")
    expected = {"others": others}
    for name, steps in JOBS.items():
        compared = {"compare": [{"use": "gmm", "n_components": 3}]} if name == "kmeans" else {}
        dclust.run(job(name, steps, **compared))
        model = dclust.load_model(FOLDER / name)
        expected[name] = model.transform(others) if name == "tsne" else model.predict(others)
    np.savez(FOLDER / "expected.npz", **expected)

    for groups in ([0, 1, 2], [0, 1, 2, 3], [0, 2, 3]):  # an id is added, and then another is retired
        write_input("feed.zarr", groups)
        dclust.run(job("history", [("kmeans", {"n_clusters": len(groups)})], "feed.zarr"))

    dclust.run(job("interrupted", JOBS["kmeans"]))
    (driver := multiprocessing.get_context("spawn").Process(target=run_and_die)).start()
    driver.join()

    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(FOLDER, ".")
