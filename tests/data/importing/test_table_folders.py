import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pyarrow import parquet

from dclust.data.output.new_stores import Stream, new_store, write_rows


def frame(n_rows, seed=0):
    random = np.random.default_rng(seed)
    numbers = {name: random.normal(size=n_rows).round(6) for name in "ab"}
    return pd.DataFrame(numbers | {"name": [f"r{seed}-{row}" for row in range(n_rows)]})


def save(table, path):
    path.parent.mkdir(exist_ok=True)
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_parts_come_in_natural_order_without_side_cars(folder, store_of, suffix):
    parts = {number: frame(n_rows, number) for number, n_rows in ((1, 7), (2, 30), (3, 0), (10, 5))}
    for number, part in parts.items():
        save(part[["b", "name", "a"]] if number == 2 else part, folder / f"part-{number}{suffix}")
    for name in ("_SUCCESS", ".DS_Store", f"._part-1{suffix}", "README.txt", "schema.json"):
        (folder / name).write_text("x")
    save(frame(3), folder / "_temporary" / f"part-0{suffix}")
    whole = pd.concat(parts.values())
    for source in (folder, folder / f"*{suffix}", folder / "**"):
        store = xr.open_zarr(store_of(source))
        np.testing.assert_array_equal(store["data"], whole[["a", "b"]])
        assert store["name"].values.tolist() == whole["name"].tolist()


def test_partition_columns_are_kept_and_are_no_features(folder, store_of):
    table = frame(40).assign(year=np.repeat([2023, 2024], 20), site=["a b/c", "d"] * 20)
    table.to_parquet(folder, partition_cols=["year", "site"])
    expected = pd.read_parquet(folder)
    store = xr.open_zarr(store_of(folder))
    np.testing.assert_array_equal(store["data"], expected[["a", "b"]])
    for name in ("year", "site", "name"):
        assert store[name].values.tolist() == expected[name].tolist()
    store = xr.open_zarr(store_of(folder / "year=2024/*/*.parquet", truth="site"))
    assert store["truth"].values.tolist() == expected.query("year == 2024")["site"].tolist()


def test_partitions_of_csv(folder, store_of):
    for year in (2023, 2024):
        save(frame(5, year), folder / f"year={year}" / "part.csv")
    store = xr.open_zarr(store_of(folder))
    assert store.feature.values.tolist() == ["a", "b"]
    assert store.year.values.tolist() == [2023] * 5 + [2024] * 5


def test_parquet_types_are_widened_where_nothing_is_lost(folder, store_of):
    parquet.write_table(pa.table({"a": [5, 3], "b": pa.nulls(2), "c": ["x", "y"]}), folder / "1.parquet")
    later = {"a": [0.5], "b": [2.5], "c": pa.array(["z"]).dictionary_encode()}
    parquet.write_table(pa.table(later), folder / "2.parquet")
    store = xr.open_zarr(store_of(folder))
    np.testing.assert_array_equal(store["data"], [[5, np.nan], [3, np.nan], [0.5, 2.5]])
    assert store.c.values.tolist() == ["x", "y", "z"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_file_that_does_not_fit_is_named(folder, refused, suffix):
    save(frame(30), folder / f"1{suffix}")
    save(frame(5).rename(columns={"b": "c"}), folder / f"2{suffix}")
    refused(folder, rf"2\{suffix} has other columns .* lacks b and adds c")
    save(frame(5).assign(b="text"), folder / f"2{suffix}")
    refused(folder, rf"2\{suffix}")


def test_folders_that_hold_no_one_table(folder, refused):
    refused(folder, "holds no file")
    refused(folder / "*.csv", "matches none")
    save(pd.DataFrame({"v": [np.ones(8)]}), folder / "1.parquet")
    save(pd.DataFrame({"v": [np.ones(9)]}), folder / "2.parquet")
    refused(folder, r"2\.parquet holds lists of 8 and of 9")
    (folder / "2.parquet").write_bytes(b"PAR1")
    refused(folder, r"2\.parquet, which may be truncated")
    save(frame(3), folder / "3.csv")
    refused(folder, "Choose one kind with a glob")


def test_npy_files_are_joined(folder, store_of):
    values = np.arange(24.0).reshape(8, 3)
    np.save(folder / "9.npy", values[:5])
    np.save(folder / "10.npy", values[5:])
    np.testing.assert_array_equal(xr.open_zarr(store_of(folder))["data"], values)


@pytest.mark.parametrize("seed", range(3))
def test_threads_that_share_chunks_lose_no_rows(tmp_path, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(20_000, 16))
    parts = np.split(values, np.sort(random.integers(len(values), size=9)))
    streams = [Stream(len(p), lambda p=p: ({"data": b} for b in np.array_split(p, 3))) for p in parts]
    with dask.config.set(num_workers=4), new_store(tmp_path / "s", False) as group:
        write_rows(group, streams)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "s")["data"], values)
