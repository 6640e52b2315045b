"""Anomalies and area weights of a daily cube in a store, opening included, against xarray on Dask.

Every entrant fits the step, applies it to all of the store, and reduces the result to its total variance.
"""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.workload import Workload

N_DAYS, N_LAT, N_LON = 4096, 256, 512
MAPS, SERIES = ["lat", "lon"], ["time"]


def cube(features, scale):
    """Write 2 GiB of float32 heights, uncompressed, in chunks of 16 MiB that hold whole rows."""
    import dask.array
    import xarray

    n_lon = max(8, int(N_LON * scale))
    chunks = (32 * N_LON // n_lon, -1, -1) if features == MAPS else (-1, max(1, 1024 // n_lon), -1)
    noise = dask.array.random.default_rng(0).random((N_DAYS, N_LAT, n_lon), np.float32, chunks=chunks)
    season = (5500 + 200 * np.cos(np.arange(N_DAYS) * 2 * np.pi / 365.25)).astype(np.float32)
    coords = {
        "time": xarray.date_range("2000-01-01", periods=N_DAYS),
        "lat": np.linspace(-89, 89, N_LAT),
        "lon": np.linspace(0, 360, n_lon, endpoint=False),
    }
    heights = xarray.Dataset({"z": (list(coords), 100 * noise + season[:, None, None])}, coords)
    folder = TemporaryDirectory()
    heights.to_zarr(folder.name, encoding={"z": {"compressors": None}}, consolidated=False)
    return folder


def with_dclust(step, by, features, folder):
    import dclust

    rows = getattr(dclust, step)(by).fit_transform(dclust.open_table(folder.name, features=features))
    return dclust.StandardScaler().fit(rows).var_.sum()


def less_means(block, by, means):
    means = block.groupby(by).mean(skipna=False) if means is None else means
    return (block - means.sel({block[by].name: block[by]})).drop_vars(block[by].name)


def with_xarray(step, by, features, folder):
    import xarray

    heights = xarray.open_zarr(folder.name, consolidated=False).z
    if step == "FeatureWeights":
        rows = heights * np.sqrt(np.cos(np.deg2rad(heights.lat))).astype(heights.dtype)
    else:
        # Subtracting block by block is several times quicker than xarray's lazy arithmetic on groups.
        means = heights.groupby(by).mean(skipna=False).compute() if features == MAPS else None
        rows = heights.map_blocks(lambda block: less_means(block, by, means), template=heights)
    row_dims = [dim for dim in rows.dims if dim not in features]
    return rows.var(row_dims, skipna=False).sum().compute()


def workload(name, title, step, by, features):
    return Workload(
        name,
        f"{title}, {N_DAYS} days of {N_LAT} x {N_LON}",
        partial(cube, features),
        {
            "dclust": partial(with_dclust, step, by, features),
            "xarray": partial(with_xarray, step, by, features),
        },
        lambda folder, variance: variance,
        "variance",
        required=3,
    )


WORKLOADS = [
    workload("step-anomaly", "Monthly anomalies of maps", "Anomaly", "time.month", MAPS),
    workload("step-anomaly-series", "Monthly anomalies of series", "Anomaly", "time.month", SERIES),
    workload("step-weigh", "Area weights", "FeatureWeights", "area", MAPS),
]
