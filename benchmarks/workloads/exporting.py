"""`dclust export` against each library's own conversion of the same result."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import mixture
from benchmarks.workload import Workload

WIDTH = 4096


def clustered_scene(scale):
    import rioxarray  # noqa: F401 - it adds `.rio`
    import xarray as xr

    import dclust

    folder, height = TemporaryDirectory(), max(64, int(2048 * scale))
    coords = {"y": 4e6 - 30.0 * np.arange(height), "x": 5e5 + 30.0 * np.arange(WIDTH)}
    values = mixture(height * WIDTH, 4, 8).reshape(height, WIDTH, 4)
    scene = xr.DataArray(values, coords, ("y", "x", "band")).rio.write_crs(32633)
    job = {
        "step": [{"use": "kmeans", "n_clusters": 8}],
        "output": {"store": folder.name, "arrays": ["labels", "distance"], "report": False},
    }
    dclust.run(job, table=dclust.open_table(scene, features=["band"]))
    return folder


def dclust_export(suffix, folder):
    import dclust

    return dclust.export(folder.name, f"{folder.name}/a{suffix}", force=True)


def xarray_export(suffix, folder):
    import pyarrow.csv
    import rioxarray  # noqa: F401
    import xarray as xr

    result, path = xr.open_zarr(f"{folder.name}/latest/result.zarr"), f"{folder.name}/a{suffix}"
    rows = result[["labels", "distance"]]
    if suffix == ".tif":
        options = {"compress": "deflate", "level": 1, "resampling": "nearest", "num_threads": "all_cpus"}
        rows["labels"].astype("u1").rio.write_nodata(255).rio.to_raster(path, driver="COG", **options)
    elif suffix == ".nc":
        result.drop_encoding().to_netcdf(
            path, encoding={name: {"zlib": True, "complevel": 1} for name in rows}
        )
    else:
        frame = rows.drop_vars("spatial_ref").to_dataframe().reset_index()
        table = pyarrow.Table.from_pandas(frame)
        frame.to_parquet(path) if suffix == ".parquet" else pyarrow.csv.write_csv(table, path)
    return path


WORKLOADS = [
    Workload(
        f"export{suffix}",
        f"Export of 8M labels and distances to {suffix}",
        clustered_scene,
        {"dclust": partial(dclust_export, suffix), peer: partial(xarray_export, suffix)},
        lambda _, path: Path(path).stat().st_size / 1e6,
        "MB",
        required=1,
        only_by_name=True,
    )
    for suffix, peer in [
        (".parquet", "xarray and pandas"),
        (".csv", "xarray and pyarrow"),
        (".tif", "rioxarray"),
        (".nc", "xarray"),
    ]
]
