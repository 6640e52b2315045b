import warnings

import numpy as np
import pytest
import xarray as xr
import zarr

from dclust.data.table.from_arrays import rows_array


@pytest.fixture
def rows_of():
    """A table's rows on its grid, with NaN for those that it leaves out."""
    return lambda table: np.asarray(rows_array(table.blocks))


@pytest.fixture
def stored(tmp_path):
    """Writes an array, or an xarray data set, to a new store."""
    paths = (tmp_path / f"store{number}.zarr" for number in range(1000))

    def write(values, **options):
        path = next(paths)
        with warnings.catch_warnings(action="ignore"):
            if isinstance(values, xr.Dataset):
                values.to_zarr(path, **options)
            else:
                zarr.create_array(path, data=values, **options)
        return path

    return write


@pytest.fixture
def cube():
    """Forty days of two fields, on descending latitudes, with arrays to choose and weigh rows by."""
    rng = np.random.default_rng(0)
    dims, shape = ("time", "lat", "lon"), (40, 6, 8)
    days = xr.date_range("2020-01-15", periods=40)
    return xr.Dataset(
        {
            "heat": (dims, rng.normal(size=shape).astype(np.float32)),
            "rain": (dims, rng.normal(size=shape).astype(np.float32)),
            "cloud": (dims, rng.random(shape)),
            "kind": (dims[1:], rng.integers(1, 4, shape[1:])),
            "area": ("lat", np.arange(1.0, 7)),
        },
        {"time": days, "lat": np.float32([45.1, 44.1, 43.1, 42.1, 41.1, 40.1]), "lon": np.arange(8) * 0.1},
    )


@pytest.fixture
def scene():
    """Three bands of 5 x 7 pixels, with a border of declared fill and a grid mapping."""
    values = np.full((3, 5, 7), -9999, np.int16)
    values[:, 1:-1, 1:-1] = np.where(np.arange(5) < 2, 100, 900) + np.arange(3)[:, None, None]
    attrs = {"_FillValue": -9999, "grid_mapping": "crs"}
    return xr.Dataset(
        {"reflectance": (("band", "y", "x"), values, attrs), "crs": ((), 0, {"crs_wkt": "EPSG:32633"})},
        {
            "band": ["red", "green", "blue"],
            "y": ("y", np.arange(5.0)[::-1], {"units": "m"}),
            "x": np.arange(7.0),
        },
    )


@pytest.fixture
def anndata(tmp_path):
    """A store in AnnData's layout, with the counts that its sparse X stands for."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    kinds = np.arange(600) % 3
    counts = rng.poisson(0.2 + 5 * (np.arange(30) % 3 == kinds[:, None])).astype(np.int32)
    counts[7] = 0
    root = zarr.create_group(tmp_path / "cells.zarr", attributes={"encoding-type": "anndata"})

    def put(name, values, **options):
        dtype = str if values.dtype.kind == "U" else values.dtype
        root.create_array(name, shape=values.shape, dtype=dtype, **options)[...] = values

    root.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": counts.shape})
    for part in ("data", "indices", "indptr"):
        put(f"X/{part}", getattr(csr_array(counts), part), chunks=(500,))
    for frame, names in (("obs", [f"cell{i}" for i in range(600)]), ("var", [f"gene{i}" for i in range(30)])):
        root.create_group(frame, attributes={"encoding-type": "dataframe", "_index": "_index"})
        put(f"{frame}/_index", np.array(names))
    root.create_group("obs/cell_type", attributes={"encoding-type": "categorical"})
    put("obs/cell_type/codes", np.where(np.arange(600) == 5, -1, kinds).astype(np.int8))
    put("obs/cell_type/categories", np.array(["B", "NK", "T"]))
    put("obsm/X_pca", (10 * np.eye(5)[kinds] + rng.normal(size=(600, 5))).astype(np.float32), chunks=(100, 2))
    return tmp_path / "cells.zarr", counts
