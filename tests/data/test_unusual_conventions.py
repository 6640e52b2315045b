"""Less common ways to mark gaps, and ordinary data that only resembles a mask or an embedding."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dclust
from dclust.data.importing.files import import_file
from dclust.data.importing.source import Options
from dclust.data.inspecting.inspection import inspect_store


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def values_of(source, **keys):
    table = dclust.open_table(source, **keys)
    return np.asarray(dclust.StandardScaler(with_mean=False, with_std=False).fit_transform(table))


def kept(source, **keys):
    return np.flatnonzero(np.isfinite(values_of(source, **keys)).all(axis=1)).tolist()


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_nullable_columns_of_anndata_are_missing_where_they_are_na(tmp_path):
    anndata = pytest.importorskip("anndata")
    columns = {
        "age": pd.array([3, None, 7, 9], "Int64"),
        "whole": pd.array([1, 2, 3, 4], "Int32"),
        "passed": pd.array([True, True, None, False], "boolean"),
    }
    cells = anndata.AnnData(np.arange(1.0, 9).reshape(4, 2), obs=pd.DataFrame(columns, list("abcd")))
    cells.write_zarr(path := tmp_path / "cells.zarr")
    assert kept(path, array="X", where={"obs/age": {"max": 7}}) == [0, 2]
    assert kept(path, array="X", where={"obs/whole": {"min": 2}}) == [1, 2, 3]
    assert kept(path, array="X", where={"obs/passed": {"in": [True]}}) == [0, 1]
    assert kept(path, array="X", where={"obs/passed": {"in": [False]}}) == [3]
    assert kept(path, array="X", weights="obs/age") == [0, 2, 3]
    assert_array_equal(values_of(path, array="obs/age")[:, 0], [3, np.nan, 7, 9])
    assert_array_equal(values_of(path, array="X", iselect={"obs": "obs/passed"}), cells.X[:2])
    keys = {"store": str(path), "array": "X", "truth": "obs/age"}
    output = {"store": str(tmp_path / "out"), "report": False}
    job = {"input": keys, "step": [{"use": "kmeans", "n_clusters": 4}], "output": output}
    assert dclust.run(job | {"evaluate": {"metrics": ["adjusted_rand"]}}).metrics["adjusted_rand"] == 1


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"nodatavals": [-9999.0, -9999.0]}, [0, 2]),
        ({"nodatavals": [None]}, [0, 1, 2]),
        ({"nodata": "None"}, [0, 1, 2]),
        ({"nodata": "N/A"}, [0, 1, 2]),
        ({"nodata": "-9999.f"}, [0, 2]),
    ],
)
def test_other_spellings_of_nodata(stored, attrs, expected):
    assert kept(stored(xr.Dataset({"v": ("row", np.float32([1, -9999, 3]), attrs)}))) == expected


def test_an_unsigned_range_may_be_written_signed(stored):
    data = xr.Dataset({"v": ("row", np.uint8([0, 200, 254, 255]), {"valid_range": [0, -2]})})
    with pytest.warns(dclust.DclustWarning, match="valid range"):
        assert kept(stored(data)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("longitudes", "condition", "expected"),
    [
        ([0, 90, 200, 300], {"min": -90}, [0, 1, 3]),
        ([0, 90, 200, 300], {"max": -90}, [2]),
        ([0, 90, 200, 300], {"min": 90}, [1, 2, 3]),
        ([-160, -60, 0, 90], {"min": 270}, [1]),
        ([-160, -60, 0, 90], {"max": -90}, [0]),
    ],
)
def test_one_end_of_a_condition_on_longitudes_may_be_in_either_convention(longitudes, condition, expected):
    data = xr.Dataset({"v": ("lon", np.ones(4))}, {"lon": longitudes})
    assert kept(data, array="v", where={"lon": condition}) == expected


@pytest.mark.parametrize(
    ("dtype", "mark", "high", "is_gap"),
    [
        ("i2", -9999, 3000, True),
        ("u2", 65535, 3000, True),
        ("f4", float(np.finfo("f4").min), 3000, True),
        ("f4", -999.9, 30, True),
        ("u2", 65535, 65000, False),  # saturated, among other bright pixels
        ("i2", -999, 3000, False),
    ],
)
def test_inspect_finds_undeclared_nodata(stored, rng, dtype, mark, high, is_gap):
    values = rng.integers(1, high, (3, 10, 10)).astype(dtype)
    values[:, :2] = mark
    keys = inspect_store(stored(xr.Dataset({"v": (("band", "y", "x"), values)}))).job["input"]
    assert np.isnan(values_of(keys.pop("store"), **keys)).sum() == 60 * is_gap


def test_inspect_keeps_measured_areas_weights_and_qualities(stored, rng):
    measured = ["air_quality", "basal_area", "dry_weight", "leaf_area_index"]
    names = [*measured, "cell_area", "area_weights", "pixel_quality"]
    data = xr.Dataset({name: (("y", "x"), rng.random((5, 5))) for name in names})
    assert sorted(inspect_store(stored(data)).job["input"]["array"]) == measured


@pytest.mark.parametrize(("name", "width", "n_features"), [("wind_vector", 3, 4), ("monthly_rain", 12, 12)])
def test_a_list_of_measurements_is_not_compared_by_direction(tmp_path, rng, name, width, n_features):
    frame = pd.DataFrame({name: list(rng.random((40, width))), "height": rng.random(40)})
    frame.to_parquet(tmp_path / "t.parquet")
    import_file(tmp_path / "t.parquet", store := tmp_path / "t.zarr", Options())
    assert dclust.open_table(store).shape[1] == n_features
    assert "metric" not in inspect_store(store).job["step"][-1]


def job_on(store, tmp_path, *steps, **keys):
    output = {"store": str(tmp_path / "out"), "report": False}
    return {"input": {"store": str(store), **keys}, "step": list(steps), "output": output}


@pytest.mark.parametrize("before", [[], [{"use": "standardize"}]])
def test_a_job_names_the_gaps_before_its_fit_fails_for_lack_of_rows(stored, tmp_path, rng, before):
    values = rng.random((100, 3))
    values[5:, 0] = np.nan
    store = stored(xr.Dataset({"v": (("row", "date"), values)}))
    with pytest.raises(dclust.InputError, match="Only 5 of the 100 rows"):
        dclust.run(job_on(store, tmp_path, *before, {"use": "kmeans", "n_clusters": 8}))


def test_a_log_step_may_not_leave_out_most_rows_unasked(stored, tmp_path, rng):
    values = rng.random((100, 3))
    values[10:, 0] = 0
    store = stored(xr.Dataset({"v": (("row", "date"), values)}))
    steps = {"use": "log"}, {"use": "kmeans", "n_clusters": 2}
    with pytest.raises(dclust.InputError, match="90 of 100 rows have a value with no logarithm"):
        dclust.run(job_on(store, tmp_path, *steps))
    with pytest.warns(dclust.DclustWarning, match="no logarithm"):
        assert dclust.run(job_on(store, tmp_path, *steps, incomplete_rows="drop")).n_valid_rows == 10
