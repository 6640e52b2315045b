"""Which columns of an imported table are features, and what becomes of the others."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dclust import InputError, open_table
from dclust.data.importing.files import import_file
from dclust.data.importing.source import Options

RNG = np.random.default_rng(0)
N = 200
VECTORS = RNG.standard_normal((N, 12)).astype(np.float32)
MEASURED = {"length": RNG.normal(5, 1, N), "legs": RNG.integers(0, 9, N)}


@pytest.fixture
def imported(tmp_path):
    def run(columns, suffix, **options):
        path = tmp_path / f"table.{suffix}"
        getattr(pd.DataFrame(columns), f"to_{suffix}")(path, index=False)
        source = import_file(path, tmp_path / "out.zarr", Options(**options), force=True)
        return source, xr.open_zarr(tmp_path / "out.zarr").load()

    return run


def test_an_embedding_is_taken_alone_and_the_rest_is_kept(imported, tmp_path):
    others = {
        "size_kb": RNG.integers(1, 9000, N),
        "stars": pd.array([None, 3] * (N // 2), "Int64"),
        "kind": pd.Categorical(["a", "b"] * (N // 2)),
        "day": pd.date_range("2020-01-01", periods=N).date,
        "box": [[0, 0, 4, 4]] * N,
    }
    source, store = imported({"v": list(VECTORS)} | others, "parquet")
    np.testing.assert_array_equal(store["data"], VECTORS, strict=True)
    np.testing.assert_array_equal(store.size_kb, others["size_kb"], strict=True)
    np.testing.assert_array_equal(store.stars[:2], [np.nan, 3])
    assert (store.kind.values[1], store.day.values[1], set(source.left)) == ("b", "2020-01-02", set(others))
    assert open_table(tmp_path / "out.zarr", where={"size_kb": {"min": 5}}).shape == (N, 12)
    assert imported({"v": list(VECTORS)} | others, "parquet", take=["size_kb"])[0].taken == ["v", "size_kb"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_embedding_may_be_spread_over_numbered_columns(imported, suffix):
    columns = {f"emb_{number}": column for number, column in enumerate(VECTORS.T)}
    source, store = imported(columns | MEASURED, suffix)
    assert source.taken == list(columns)
    np.testing.assert_array_equal(store.length, MEASURED["length"])


def test_the_user_chooses_between_two_embeddings(imported):
    columns = {"title": list(VECTORS), "body": list(-VECTORS)}
    with pytest.raises(InputError, match=r"'title', 'body' .* --take"):
        imported(columns, "parquet")
    np.testing.assert_array_equal(imported(columns, "parquet", take=["body"])[1]["data"], -VECTORS)


def test_an_embedding_written_as_text_is_not_passed_over(imported):
    with pytest.raises(InputError, match="lists of numbers as text"):
        imported({"v": VECTORS.tolist()} | MEASURED, "csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sample", 10001 + np.arange(N)),
        ("sample", 10001 + RNG.permutation(N)),
        ("sample", np.sort(RNG.choice(4 * N, N, replace=False))),
        ("sample", 500.0 - 10 * np.arange(N)),
        ("CustomerID", RNG.integers(0, 10**9, N)),
        ("shop_id", RNG.integers(0, 9, N)),
        ("order no", np.sort(RNG.choice(10**9, N, replace=False))),
    ],
)
def test_an_id_is_no_feature_unless_it_is_taken(imported, suffix, name, values):
    source, store = imported({name: values} | MEASURED, suffix)
    assert source.taken == list(MEASURED)
    np.testing.assert_array_equal(store[name], values)
    assert imported({name: values} | MEASURED, suffix, take=[name])[0].taken == [name, *MEASURED]


def test_measurements_are_not_taken_for_ids(imported):
    columns = {
        "population": np.sort(RNG.choice(10**6, N, replace=False)),
        "age": np.sort(RNG.integers(18, 90, N)),
        "uv_index": RNG.integers(0, 11, N),
        "acid": RNG.integers(0, 99, N),
        "Id": RNG.random(N),
    }
    assert imported(columns, "csv")[0].taken == list(columns)
    assert imported({"step": np.arange(N)}, "csv")[0].taken == ["step"]


def test_kept_columns_lose_nothing_and_take_no_name_that_the_store_needs(imported):
    columns = {"id": ["007", "012"], "user_id": [2**60 + 1, 5], "data": "a", "Data": "b", "../x": "c"}
    source, store = imported(columns | {"mass": [1.5, 2]}, "csv")
    assert {name: store[array].values[0] for name, array in source.kept.items()} == {
        name: str(np.ravel(values)[0]) for name, values in columns.items()
    }
    assert store["data"].values.tolist() == [[1.5], [2]]


@pytest.mark.parametrize(
    ("label", "summary", "place"),
    [
        ("Mean", np.median, N),
        ("Mean", np.median, 0),
        ("Sample mean", np.median, N),
        ("**Mean ± SD**", np.median, N),
        ("Max", np.max, N),
        ("min", np.min, N),
    ],
)
def test_a_summary_above_or_below_the_rows_is_not_imported_as_one(imported, label, summary, place):
    columns = {name: np.insert(values, place, summary(values)) for name, values in MEASURED.items()}
    names = np.insert(np.arange(N).astype(object) + 10001, place, label)
    with pytest.raises(InputError, match=f"Line {place + 2} .* sum up other rows"):
        imported({"sample": names} | columns, "csv")
