"""Runs on input with gaps, unwritten rows and odd times."""

import numpy as np
import pytest
import xarray as xr
import zarr

import dclust
from dclust import DclustWarning, InputError

KMEANS = {"use": "kmeans", "n_clusters": 2}
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def test_a_run_that_would_lose_most_rows_stops(job, write_store, blobs, output):
    rows, _ = blobs(200, 200, 200)
    rows[100:, 0] = np.nan  # whole blocks have no complete row
    write_store(rows)
    with pytest.raises(InputError, match=r"Only 100 of the 600 .* fill .* incomplete_rows"):
        dclust.run(job())
    assert not (output / "latest").exists()
    assert dclust.run(job(source={"incomplete_rows": "drop"})).n_valid_rows == 100
    with pytest.raises(InputError, match="incomplete_rows"):
        dclust.run(job(model=str(output), results={"store": f"{output}2"}))


def test_a_run_counts_the_values_outside_a_valid_range(job, write_store, blobs):
    rows, _ = blobs(200, 200, 200)
    rows[:7, :2] = 1000
    zarr.open_array(write_store(rows), path="data").attrs["valid_max"] = 100
    with pytest.warns(DclustWarning, match="^14 values of data"):
        run = dclust.run(job())
    assert (run.n_missing_rows, len(run.warnings)) == (7, 1)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_new_rows_that_hold_only_the_fill_value_are_like_an_absent_chunk(job, write_store, blobs, dtype):
    rows = (blobs(200, 200, 200)[0] + 10).astype(dtype)
    rows[[599, 520]] = 0
    array = zarr.open_array(write_store(rows, chunk_rows=1000), path="data")

    def night(**source):
        return dclust.run(job(source=source, nightly={}))

    assert night().n_valid_rows == 600
    array.resize((700, 4))
    with pytest.raises(InputError, match=r"\(100 along row\) hold only the fill value, 0"):
        night()
    array[600:640] = rows[500:540]
    assert night(absent_chunks="missing").n_valid_rows == 640
    array.resize((720, 4))
    assert night(absent_chunks="missing").n_valid_rows == 640
    assert night(absent_chunks="fill").n_valid_rows == 720


def test_a_new_date_that_is_not_yet_written_stops_a_rolling_window(job, tmp_path):
    values = np.random.default_rng(0).integers(1, 99, (6, 2, 5, 5)).astype("i2")
    values[..., 0] = values[5] = 0  # a border, and the date that is not written
    cube = xr.Dataset(
        {"data": (("time", "band", "y", "x"), values)}, {"time": xr.date_range("2020", periods=6)}
    )
    settings = job(KMEANS, source={"features": "band", "select": {"time": {"last": "3D"}}}, nightly={})
    cube.isel(time=range(4)).to_zarr(tmp_path / "in.zarr", encoding={"data": {"chunks": (10, 2, 5, 5)}})
    dclust.run(settings)
    cube.isel(time=[4]).to_zarr(tmp_path / "in.zarr", append_dim="time")
    assert dclust.run(settings).n_new_rows == 25
    cube.isel(time=[5]).to_zarr(tmp_path / "in.zarr", append_dim="time")
    with pytest.raises(InputError, match="1 along time"):
        dclust.run(settings)


@pytest.mark.parametrize("features", ["time", "site"])
@pytest.mark.parametrize(
    "coding",
    [
        {"units": "months since 1960-01-01"},
        {"units": "days since the eruption"},
        {"units": "days since 2000-01-01", "calendar": "360"},
    ],
)
def test_a_result_opens_with_times_that_xarray_cannot_decode(job, tmp_path, output, coding, features):
    values, times = np.random.default_rng(0).normal(size=(6, 8)), np.arange(6) + 0.5
    xr.Dataset({"data": (("time", "site"), values)}, {"time": ("time", times, coding)}).to_zarr(
        tmp_path / "in.zarr"
    )
    dclust.run(job(KMEANS, source={"features": features}, results={"exemplars": 1}))
    for result in (dclust.open_result(output), xr.open_zarr(output / "latest/result.zarr")):
        np.testing.assert_array_equal(result.load().time, times)
        assert result.time.time_units == coding["units"]
