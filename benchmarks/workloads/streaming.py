"""One k-means pass over a store, opening included, against only reading that store."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from dask.system import CPU_COUNT

from benchmarks.data import mixture
from benchmarks.workload import Workload

K = 16
ALLOWED = 1.3
SLABS = 8


class Store(NamedTuple):
    folder: TemporaryDirectory
    names: list[str]
    keys: dict[str, Any]
    axis: int  # the first that indexes rows
    centres: np.ndarray


def write(rows, arrays, keys, axis, **layout):
    import zarr

    folder = TemporaryDirectory()
    for name, values in arrays.items():
        zarr.create_array(folder.name, name=name, data=values, **layout)
    return Store(folder, list(arrays), keys, axis, rows[:K].astype(np.float64))


def table(layout, scale):
    rows = mixture(int(4_000_000 * scale), 32, K)
    return write(rows, {"data": rows}, {"array": "data"}, 0, **layout)


def cube(as_variables, scale):
    """Twelve bands of uint16, as a satellite delivers them."""
    height = 512 * max(1, int(8 * scale))
    rows = (mixture(height * 2048, 12, K) * 400 + 5000).astype(np.uint16)
    bands = rows.T.reshape(12, height, 2048)
    if as_variables:
        arrays = {f"band{number}": band for number, band in enumerate(bands)}
        return write(rows, arrays, {"array": list(arrays)}, 0, chunks=(512, 512))
    return write(rows, {"data": bands}, {"array": "data", "features": [0]}, 1, chunks=(1, 512, 512))


def dclust_pass(store):
    from dclust.algorithms.centres.assignment import assign
    from dclust.data.table.from_arrays import as_table
    from dclust.data.table.opening import open_table
    from dclust.engine.driver import drive
    from dclust.kernels.centres.nearest import Centres

    blocks = as_table(open_table(store.folder.name, **store.keys)).blocks
    return drive(assign(blocks, Centres(store.centres, blocks.dtype))).weights.sum() * blocks.n_features


def read_slabs(store, arrays, read, step):
    """Whole chunks, on as many threads as dclust has."""
    size = arrays[0].shape[store.axis]
    step *= max(1, size // step // SLABS)
    cuts = [(slice(None),) * store.axis + (slice(at, min(size, at + step)),) for at in range(0, size, step)]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return sum(pool.map(lambda cut: sum(prod(read(array, cut).shape) for array in arrays), cuts))


def zarr_read(store, pipeline=None):
    import zarr

    with zarr.config.set({"codec_pipeline.path": pipeline} if pipeline else {}):
        arrays = [zarr.open_array(store.folder.name, path=name, mode="r") for name in store.names]
    step = (arrays[0].shards or arrays[0].chunks)[store.axis]
    return read_slabs(store, arrays, lambda array, cut: array[cut], step)


def tensorstore_read(store):
    import tensorstore

    specs = [{"driver": "zarr3", "kvstore": f"file://{store.folder.name}/{name}"} for name in store.names]
    arrays = [tensorstore.open(spec, read=True).result() for spec in specs]
    step = arrays[0].chunk_layout.write_chunk.shape[store.axis]
    return read_slabs(store, arrays, lambda array, cut: array[cut].read().result(), step)


ENTRANTS = {
    "dclust": dclust_pass,
    "zarr": zarr_read,
    "zarrs": partial(zarr_read, pipeline="zarrs.ZarrsCodecPipeline"),
    "tensorstore": tensorstore_read,
}
STORES = {
    "table": ("4M x 32 in row chunks", partial(table, {"chunks": (2**15, 32)})),
    "cube": ("12 x 4096 x 2048, bands first", partial(cube, False)),
    "shards": (
        "4M x 32, small chunks in shards",
        partial(table, {"chunks": (512, 32), "shards": (2**18, 32)}),
    ),
    "variables": ("12 variables of 4096 x 2048", partial(cube, True)),
}

WORKLOADS = [
    Workload(
        f"stream-{name}",
        f"A k-means pass (k={K}) against only reading: {title}",
        make,
        ENTRANTS,
        lambda store, n_values: n_values,
        "values read",
        required=round(1 / ALLOWED, 2),
        aside=dict.fromkeys(["zarrs", "tensorstore"], "another reader"),
    )
    for name, (title, make) in STORES.items()
]
