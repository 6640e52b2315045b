import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dclust.data.importing.arrays import copying


def cube(start="2020-01-01", n_days=4, seed=0):
    values = np.random.default_rng(seed).normal(280 + 10 * seed, 5, (2, n_days, 5, 6)).astype("f4")
    values[0, 0, 0, 0] = np.nan
    time, dims = pd.date_range(start, periods=n_days), ("time", "lat", "lon")
    data = {
        "tas": (dims, values[0], {"units": "K"}),
        "pr": (dims, values[1]),
        "land": (dims[1:], np.eye(5, 6)),
    }
    data["time_bnds"] = ("time", "nv"), np.c_[time, time + pd.Timedelta("1D")]
    dataset = xr.Dataset(data, {"time": time, "lat": np.arange(5.0), "lon": np.arange(6.0)}, {"title": "t"})
    dataset.time.attrs["bounds"] = "time_bnds"
    dataset.time.encoding["units"] = f"days since {start}"
    return dataset


def packed(offset):
    return {"tas": {"dtype": "i2", "scale_factor": 0.01, "add_offset": offset, "_FillValue": -32768}}


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_file_is_as_xarray_reads_it(folder, store_of, format):
    cube().assign_coords(place=("lat", list("abcdé")), height=2.0).to_netcdf(
        folder / "a.nc", format=format, encoding=packed(280.0)
    )
    store = xr.open_zarr(store_of(folder / "a.nc"))
    xr.testing.assert_identical(store.load(), xr.load_dataset(folder / "a.nc"))
    assert store.tas.encoding["dtype"] == "i2"


def test_groups_are_kept(folder, store_of):
    cube().to_netcdf(folder / "a.nc", group="inner")
    xr.testing.assert_identical(xr.open_zarr(store_of(folder), group="inner").load(), cube())


def test_periods_with_their_own_origins_and_packing(folder, store_of):
    for seed, (name, start) in enumerate([("b", "2020-01-01"), ("a", "2020-01-05"), ("c", "2021-01-01")]):
        cube(start, seed=seed).to_netcdf(folder / f"{name}.nc", encoding=packed(280.0 + 10 * seed))
    expected = xr.concat([xr.load_dataset(folder / f"{name}.nc") for name in "bac"], "time", "minimal")
    xr.testing.assert_allclose(xr.open_zarr(store_of(folder)).load(), expected)


def test_each_variable_in_files_of_its_own(folder, store_of):
    whole = cube(n_days=6)
    for name, cut in (("tas", 2), ("pr", 3)):
        for number, days in enumerate((slice(cut), slice(cut, None))):
            whole[[name, "time_bnds"]].isel(time=days).to_netcdf(folder / f"{name}_{number}.nc")
    whole[["land"]].to_netcdf(folder / "land.nc")
    xr.testing.assert_identical(xr.open_zarr(store_of(folder)).load(), whole)


@pytest.mark.parametrize("drop", [True, False])
def test_a_file_for_each_date(folder, store_of, drop):
    whole = cube()[["tas", "pr"]].drop_attrs()
    for day in whole.indexes["time"]:
        whole.sel(time=day, drop=drop).to_netcdf(folder / f"map_{day:%Y%m%d}.nc")
    xr.testing.assert_equal(xr.open_zarr(store_of(folder)).load(), whole)


def test_processes_write_what_threads_do(folder, store_of, monkeypatch):
    monkeypatch.setattr(copying, "_PROCESS_BYTES", 0)
    parts = [cube("2020-01-01"), cube("2020-01-05", seed=1)]
    for number, part in enumerate(parts):
        part.to_netcdf(folder / f"{number}.nc", encoding={"tas": {"zlib": True}})
    xr.testing.assert_equal(xr.open_zarr(store_of(folder)).load(), xr.concat(parts, "time", "minimal"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: cube("2020-01-04"), "b.nc hold tas for the same dates"),
        (lambda d: d.assign_coords(lat=d.lat + 1), "lat differs between .*b.nc"),
        (lambda d: d.assign(tas=d.tas.assign_attrs(units="degC")), "in degC in .*b.nc"),
        (lambda d: d.assign(pr=d.pr.astype("i4")), "pr is int32 .*b.nc"),
        (lambda d: d.drop_vars("pr"), "pr does not have the dates .*b.nc"),
        (lambda d: d.isel(time=0, drop=True).drop_vars("time_bnds"), "tas has no dates in .*b.nc"),
    ],
)
def test_a_file_that_does_not_fit_is_named(folder, refused, change, message):
    cube().to_netcdf(folder / "a.nc")
    change(cube("2020-02-01")).to_netcdf(folder / "b.nc")
    refused(folder, message)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_a_truncated_file_is_refused(folder, refused, format):
    xr.Dataset({"a": (("y", "x"), np.ones((100, 100)))}).to_netcdf(folder / "a.nc", format=format)
    (folder / "a.nc").write_bytes((folder / "a.nc").read_bytes()[:70_000])
    refused(folder, "a.nc.* truncated")


@pytest.mark.parametrize("seed", range(20))
def test_slabs_cover_an_array_once_in_whole_chunks(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, [3000, 3000, 6000]).tolist())
    grain = tuple(int(random.choice([1, min(size, 256), size])) for size in shape)
    array = copying.LazyArray(("t", "y", "x"), shape, np.dtype("i2"), None, grain)
    chunks = copying.grid_chunks(array, maps_may_be_rows=seed % 2)
    slabs = copying._slabs(array, chunks)
    assert sum(np.prod([cut.stop - cut.start for cut in slab]) for slab in slabs) == np.prod(shape)
    assert all(cut.start % size == 0 for slab in slabs for cut, size in zip(slab, chunks, strict=True))
