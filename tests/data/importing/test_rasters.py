import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from affine import Affine

from dclust import open_table

TRANSFORM = Affine(30, 0, 500_000, 0, -30, 4_000_000)


def save(path, count=1, dtype="int16", shape=(20, 30), about=None, seed=0, **profile):
    values = np.random.default_rng(seed).integers(0, 9, (count, *shape)).astype(dtype)
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": dtype, "count": count} | profile
    with rasterio.open(path, "w", "GTiff", shape[1], shape[0], **profile) as file:
        file.write(values)
        for key, value in (about or {}).items():
            setattr(file, key, value)
    return values


def by_rioxarray(path):
    return rioxarray.open_rasterio(path, mask_and_scale=True)


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint8", None), ("uint16", 0), ("float32", 3), ("f4", np.nan)]
)
def test_a_scene_is_as_rioxarray_reads_it(folder, store_of, rows_of, dtype, nodata):
    about = {"scales": [0.5] * 3, "offsets": [-1] * 3, "descriptions": ["red", "nir", "swir"]}
    save(folder / "a.tif", 3, np.dtype(dtype).name, about=about, nodata=nodata)
    store, expected = store_of(folder / "a.tif"), by_rioxarray(folder / "a.tif")
    data = xr.open_zarr(store, decode_coords="all")["data"]
    xr.testing.assert_allclose(data.drop_vars("band"), expected.drop_vars("band"))
    assert (data.rio.crs, data.rio.transform(), data.encoding["dtype"]) == (
        expected.rio.crs,
        TRANSFORM,
        dtype,
    )
    table, pixels = open_table(store, features=["band"]), expected.transpose("y", "x", "band").values
    assert list(table.feature_names) == ["red", "nir", "swir"]
    np.testing.assert_array_equal(
        rows_of(table), np.where(np.isnan(pixels).any(2, keepdims=True), np.nan, pixels)
    )


@pytest.mark.parametrize("transform", [TRANSFORM, Affine(28, 10, 500_000, 10, -28, 4_000_000)])
def test_labels_land_on_the_grid_of_the_source(folder, store_of, transform):
    save(folder / "a.tif", 2, transform=transform)
    table = open_table(store_of(folder / "a.tif"), features=["band"])
    labels = table.to_xarray(np.zeros((20, 30), int), "labels")
    assert labels.rio.crs == "EPSG:32633"
    assert labels.rio.transform().almost_equals(transform, 1e-8)


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 256, "blockysize": 256}])
def test_dates_are_stacked_in_their_order(folder, store_of, layout):
    names = ["S2B_30-01-2020", "S2A_02-02-2020", "S2B_01-03-2020"]
    scenes = [save(folder / f"{n}.tif", 2, shape=(300, 1100), seed=i, **layout) for i, n in enumerate(names)]
    (folder / f"{names[0]}.tif.aux.xml").write_text("<PAMDataset/>")
    data = xr.open_zarr(store_of(folder))["data"]
    assert data.dims == ("time", "band", "y", "x")
    np.testing.assert_array_equal(data, scenes)
    np.testing.assert_array_equal(data.time, pd.to_datetime(["2020-01-30", "2020-02-02", "2020-03-01"]))


@pytest.mark.parametrize("dates", [["20200101"], ["20200101", "20200117"]])
def test_a_file_for_each_band_gives_an_array_for_each(folder, store_of, dates):
    bands = {"B04": "uint16", "B08": "uint16", "SCL": "uint8"}
    saved = {
        band: [save(folder / f"T33_{d}_{band}_20m.tif", dtype=dtype, seed=int(d) + seed)[0] for d in dates]
        for seed, (band, dtype) in enumerate(bands.items())
    }
    store = xr.open_zarr(store_of(folder))
    for band, values in saved.items():
        np.testing.assert_array_equal(store[band], np.squeeze(values), strict=True)


def test_codings_that_differ_are_unpacked(folder, store_of):
    save(folder / "2020.tif", nodata=0, about={"scales": [0.1]})
    save(folder / "2021.tif", nodata=1, about={"offsets": [-100]})
    expected = np.concatenate([by_rioxarray(folder / f"{year}.tif") for year in (2020, 2021)])
    np.testing.assert_allclose(xr.open_zarr(store_of(folder))["data"], expected, 1e-6)
    values = save(folder / "bands.tif", 2, about={"scales": [0.5, 2]})
    np.testing.assert_array_equal(
        xr.open_zarr(store_of(folder / "bands.tif"))["data"], values * [[[0.5]], [[2]]]
    )


def test_transparent_pixels_are_missing(folder, store_of):
    values = save(folder / "a.tif", 4, "uint8", photometric="RGB", alpha="YES")
    expected = np.where(values[3] == 0, np.nan, values[:3])
    np.testing.assert_array_equal(xr.open_zarr(store_of(folder))["data"], expected)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("a_2020-03-01", {"crs": "EPSG:32634"}, "03-01.tif has another CRS"),
        (
            "a_2020-03-01",
            {"transform": Affine(30, 0, 500_015, 0, -30, 4_000_000)},
            "03-01.tif lies on another",
        ),
        ("a_2020-03-01", {"shape": (21, 30)}, "03-01.tif lies on another grid"),
        ("a_2020-03-01", {"dtype": "float32"}, "03-01.tif has 1 band of float32"),
        ("a_2020-03-01", {"count": 2}, "03-01.tif has 2 bands"),
        ("a_20200201", {}, "a_20200201.tif have the same date"),
        ("a_2020-02-01 (1)", {}, r"\(1\).tif.* the same date"),
        ("b_2020-02-01", {}, "b_2020-02-01.tif have the same date"),
        ("nir_2020-03-01", {}, "nir_2020-03-01.tif seem to hold different bands"),
        ("elevation", {}, "elevation has no valid date"),
    ],
)
def test_a_file_that_does_not_fit_is_named(folder, refused, name, changes, message):
    for month in (1, 2):
        save(folder / f"a_2020-0{month}-01.tif")
    save(folder / f"{name}.tif", **changes)
    refused(folder, message)


def test_a_truncated_file_leaves_no_store(folder, refused):
    save(folder / "a.tif", shape=(300, 300))
    (folder / "a.tif").write_bytes((folder / "a.tif").read_bytes()[:90_000])
    refused(folder, "a.tif, which may be truncated")


def test_a_missing_extra_gives_its_command(folder, refused, monkeypatch):
    save(folder / "a.tif")
    monkeypatch.setitem(sys.modules, "rioxarray", None)
    refused(folder, "pip install rioxarray")
