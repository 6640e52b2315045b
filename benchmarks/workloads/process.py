"""The whole process, as cron would run it: start Python, read a Zarr store, cluster, store the labels."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import inertia, mixture
from benchmarks.workload import Workload

K = 64
JOB = f"""
[input]
store = "rows.zarr"

[[step]]
use = "kmeans"
n_clusters = {K}

[output]
store = "out"
"""
SKLEARN = f"""
import numpy, zarr
from sklearn.cluster import KMeans

model = KMeans({K}, random_state=0).fit(zarr.open_array("rows.zarr", mode="r")[:])
zarr.create_array("labels.zarr", data=model.labels_, overwrite=True)
numpy.save("centres.npy", model.cluster_centers_)
"""
FAISS = f"""
import faiss, numpy, zarr

rows = zarr.open_array("rows.zarr", mode="r")[:]
model = faiss.Kmeans(rows.shape[1], {K})
model.train(rows)
zarr.create_array("labels.zarr", data=model.assign(rows)[1].astype("int32"), overwrite=True)
numpy.save("centres.npy", model.centroids)
"""
DASK_ML = f"""
import dask.array, numpy
from dask_ml.cluster import KMeans

model = KMeans({K}, max_iter=20, random_state=0).fit(dask.array.from_zarr("rows.zarr").persist())
model.labels_.to_zarr("labels.zarr", mode="w")
numpy.save("centres.npy", model.cluster_centers_)
"""


def make(scale):
    import zarr

    folder = TemporaryDirectory()
    # Every timed run starts a fresh process, so the warm-up only has to fill the compile cache.
    rows = mixture(4_000_000 if scale == 1 else 100_000, 32, K)
    zarr.create_array(Path(folder.name, "rows.zarr"), data=rows, chunks=(100_000, 32))
    Path(folder.name, "job.toml").write_text(JOB)
    return rows, folder


def python(arguments, data):
    subprocess.run([sys.executable, *arguments], cwd=data[1].name, check=True, capture_output=True)


def stored_inertia(data, _):
    import zarr

    rows, folder = data[0], Path(data[1].name)
    if (folder / "centres.npy").exists():
        return inertia(rows, np.load(folder / "centres.npy"))
    return inertia(rows, zarr.open_array(folder / "out/latest/result.zarr/centres", mode="r")[:])


ENTRANTS = {
    "dclust": partial(python, ["-m", "dclust", "run", "job.toml"]),
    "scikit-learn": partial(python, ["-c", SKLEARN]),
    "faiss": partial(python, ["-c", FAISS]),
    "dask-ml": partial(python, ["-c", DASK_ML]),
}
TITLE = "Whole process with its report, Zarr to stored labels, 4M x 32, k=64"
WORKLOADS = [
    Workload(
        "process",
        TITLE,
        make,
        ENTRANTS,
        stored_inertia,
        "inertia",
        10,
        {"dask-ml": "stopped at 20 iterations"},
    )
]
