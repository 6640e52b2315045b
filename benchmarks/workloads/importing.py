"""`dclust import` against each library's own conversion to Zarr, on about a gigabyte of values."""

from functools import partial
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.workload import Workload

N_FILES = 8


def make(write, scale):
    folder = TemporaryDirectory()
    Path(folder.name, "in").mkdir()
    write(Path(folder.name, "in"), scale, np.random.default_rng(0))
    return folder


def write_parquet(folder, scale, random):
    import pyarrow as pa
    from pyarrow import parquet

    n_rows = max(10, int(60_000 * scale))
    for number in range(N_FILES):
        vectors = pa.FixedSizeListArray.from_arrays(random.random(n_rows * 384, np.float32), 384)
        ids = [f"{number}-{row}" for row in range(n_rows)]
        parquet.write_table(pa.table({"id": ids, "embedding": vectors}), folder / f"{number}.parquet")


def write_rasters(folder, scale, random):
    import rasterio

    side = max(16, int(4096 * scale**0.5))
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10), "tiled": True}
    for month in range(1, N_FILES + 1):
        path = folder / f"2024-{month:02}-01.tif"
        with rasterio.open(path, "w", "GTiff", side, side, 4, dtype="uint16", **grid) as file:
            file.write(random.integers(4096, size=(4, side, side), dtype=np.uint16))


def write_netcdf(folder, scale, random):
    import pandas as pd
    import xarray as xr

    n_days = max(1, int(365 * scale))
    for year in range(2000, 2000 + N_FILES):
        values = ("time", "lat", "lon"), random.random((n_days, 180, 360), np.float32)
        dataset = xr.Dataset({"data": values}, {"time": pd.date_range(str(year), periods=n_days)})
        dataset.to_netcdf(folder / f"{year}.nc")


def write_h5ad(folder, scale, random):
    import anndata
    from scipy import sparse

    n_cells, n_each = max(10, int(100_000 * scale)), 1000
    genes = random.integers(1, 20, (n_cells, n_each), np.int32).cumsum(1, np.int32).ravel()
    counts = random.integers(1, 30, len(genes), np.uint8).astype(np.float32)
    matrix = sparse.csr_matrix((counts, genes, np.arange(n_cells + 1) * n_each), (n_cells, 20_000))
    anndata.AnnData(matrix).write_h5ad(folder / "cells.h5ad")


def ours(paths, store):
    from dclust.data.importing.files import import_file
    from dclust.data.importing.source import Options

    import_file(paths, store, Options())


def by_pyarrow(paths, store):
    import zarr
    from pyarrow import parquet

    table, group = parquet.read_table(paths), zarr.create_group(store)
    vectors = table["embedding"].combine_chunks().flatten().to_numpy()
    group.create_array("data", data=vectors.reshape(len(table), -1))
    group.create_array("id", shape=len(table), dtype=str)[:] = table["id"].to_numpy()


def by_rioxarray(paths, store):
    import rioxarray
    import xarray as xr

    scenes = [rioxarray.open_rasterio(path, chunks=(-1, 1024, 1024), lock=False) for path in paths]
    xr.concat(scenes, "time").to_dataset(name="data").to_zarr(store, consolidated=False)


def by_xarray(paths, store):
    import xarray as xr

    with xr.open_mfdataset(paths) as dataset:
        dataset.chunk(time=73).to_zarr(store, consolidated=False)


def by_anndata(paths, store):
    import anndata

    anndata.read_h5ad(paths[0]).write_zarr(store)


def convert(converter, folder):
    store = Path(folder.name, "out.zarr")
    rmtree(store, ignore_errors=True)
    converter(sorted(Path(folder.name, "in").iterdir()), store)
    return store


def stored_mean(array, _, store):
    import dask.array

    return float(dask.array.from_zarr(store / array).mean(dtype=np.float64))


KINDS = {
    "parquet": ("8 Parquet files of embeddings", write_parquet, "pyarrow and zarr", by_pyarrow, "data"),
    "rasters": ("8 GeoTIFF scenes", write_rasters, "rioxarray", by_rioxarray, "data"),
    "netcdf": ("8 years of NetCDF", write_netcdf, "xarray", by_xarray, "data"),
    "h5ad": ("a sparse .h5ad file", write_h5ad, "anndata", by_anndata, "X/data"),
}
WORKLOADS = [
    Workload(
        f"import-{kind}",
        f"Import of {title}",
        partial(make, write),
        {"dclust": partial(convert, ours), peer: partial(convert, theirs)},
        partial(stored_mean, array),
        "mean",
        1,
        only_by_name=True,
    )
    for kind, (title, write, peer, theirs, array) in KINDS.items()
]
