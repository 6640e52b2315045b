"""The keys of `[input]`, against xarray, on a store and on xarray objects alike."""

import datetime
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zarr

from dclust import DclustWarning, InputError, StandardScaler, open_table
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import run_whole


def whole(table):
    return drive(run_whole(table.blocks, lambda block: block, 0))


@pytest.fixture(params=["store", "dask", "numpy", "unchunked"])
def source(request, stored, cube):
    if request.param == "numpy":
        return cube
    path = stored(cube.chunk(time=7, lat=4))
    return {"store": path, "dask": cube.chunk(time=7), "unchunked": xr.open_zarr(path, chunks=None)}[
        request.param
    ]


@pytest.mark.parametrize(
    ("keys", "positions"),
    [
        ({"select": {"lat": {"start": 41.1, "stop": 43.1}}}, {"lat": [2, 3, 4]}),
        ({"select": {"lat": {"start": 43.1, "stop": 41.1}}}, {"lat": [2, 3, 4]}),
        ({"select": {"lon": {"stop": 0.3}}}, {"lon": [0, 1, 2, 3]}),
        ({"select": {"lon": [0.7, 0.3]}}, {"lon": [7, 3]}),
        ({"select": {"time": {"last": "30D"}}}, {"time": slice(10, None)}),
        ({"select": {"time": {"stop": "2020-01"}}}, {"time": slice(17)}),
        ({"select": {"time": datetime.date(2020, 1, 17)}}, {"time": 2}),
        ({"select": {"time": slice("2020-02-01", "2020-02-03")}}, {"time": [17, 18, 19]}),
        (
            {"iselect": {"time": {"start": 3, "stop": 30, "step": 4}, "lat": -1}},
            {"time": slice(3, 30, 4), "lat": -1},
        ),
        ({"iselect": {"time": {"last": 5}}}, {"time": slice(-5, None)}),
    ],
)
def test_selection_matches_xarray(stored, cube, rows_of, keys, positions):
    expected = cube[["rain", "heat"]].isel(positions).to_dataarray("component").transpose(..., "component")
    for source in (stored(cube[["rain", "heat"]].chunk(time=7, lat=4)), cube):
        table = open_table(source, array=["rain", "heat"], **keys)
        xr.testing.assert_equal(table.to_xarray(rows_of(table)), expected.drop_vars("component"))


def test_where_weights_and_truth_follow_the_rows(source, cube):
    where = {"cloud": {"max": 0.6}, "kind": {"in": [1, 3]}, "time": {"min": "2020-02-01"}}
    table = open_table(source, array=["heat", "area"], where=where, weights="area", truth="kind")
    passes = ((cube.cloud <= 0.6) & cube.kind.isin([1, 3]) & (cube.time.dt.month == 2)).values
    area, kind = (cube[name].broadcast_like(cube.heat).values[passes] for name in ("area", "kind"))
    block = whole(table)
    np.testing.assert_array_equal(block.valid, passes.ravel())
    np.testing.assert_array_equal(block.rows, np.c_[cube.heat.values[passes], area])
    np.testing.assert_array_equal(block.weights, area)
    np.testing.assert_array_equal(block.columns["truth"], kind)


def test_times_as_rows_and_maps_as_features(source, cube):
    table = open_table(source, array=["heat", "rain"], features=["lat", "lon"])
    assert (table.row_dims, table.feature_shape) == (("time",), (2, 6, 8))
    assert table.feature_names[49] == "rain lat=45.1 lon=0.1"
    means = table.features_to_xarray(StandardScaler().fit(table).mean_[None])
    np.testing.assert_allclose(means.sel(feature="rain")[0], cube.rain.mean("time"), atol=1e-6)


def test_arrays_may_differ_in_their_features(stored, scene, rows_of):
    scene["height"] = (("x", "y"), np.arange(35.0).reshape(7, 5))
    table = open_table(
        stored(scene), array=["height", "reflectance"], features="band", select={"band": ["blue"]}
    )
    assert table.feature_names == ("height", "reflectance blue")
    np.testing.assert_array_equal(rows_of(table)[2, 1], [7, 102])


def test_an_array_that_is_one_feature_gives_it_its_name(source, stored):
    assert open_table(source, array="heat", features=[]).feature_names == ("heat",)
    assert open_table(source, array="area").feature_names == ("area",)
    assert open_table(stored(np.ones(5))).feature_names is None


def test_the_description_says_what_was_selected(stored, cube):
    table = open_table(
        stored(cube), array=["heat"], select={"lat": {"start": 41, "stop": 43}, "time": {"last": "10D"}}
    )
    assert "lat: 2 of 6 selected, 42.1, 41.1" in table.description
    assert "time: 10 of 40 selected, 2020-02-14 to 2020-02-23" in table.description


def test_a_model_calendar_is_selected_by_date(stored):
    days = xr.date_range("2001-02-01", periods=60, calendar="360_day", use_cftime=True)
    path = stored(xr.Dataset({"t": (("time", "site"), np.ones((60, 2)))}, {"time": days}))
    assert open_table(path, select={"time": {"stop": "2001-02-30"}}).row_shape == (30,)
    table = open_table(path, select={"time": {"last": "3D"}})
    assert list(table.to_xarray(np.zeros(3)).time.values) == list(days[-3:])


def test_arrays_without_names_go_by_shape(tmp_path):
    root = zarr.create_group(tmp_path)
    root["image"], root["classes"] = np.ones((2, 3, 4)), np.arange(12).reshape(3, 4)
    root["weight"], root["id"] = np.array([1.0, np.nan, 3]), 2**60 + np.arange(12).reshape(3, 4)
    table = open_table(tmp_path, features=[0], truth="classes", weights="weight", ids="id")
    block = whole(table)
    assert (
        block.columns["truth"].tolist()
        == (table.grid.ids_at(block.positions()) - 2**60).tolist()
        == [0, 1, 2, 3, 8, 9, 10, 11]
    )
    assert block.weights.tolist() == [1] * 4 + [3] * 4


@pytest.mark.parametrize(
    "picks", [{}, {"obs": [500, 7, 8, 30], "var": [4, 2]}, {"obs": {"start": 7, "stop": 8}}]
)
def test_sparse_rows_are_made_dense(anndata, rows_of, picks):
    path, counts = anndata
    by_position = {
        dim: slice(*pick.values()) if isinstance(pick, dict) else pick for dim, pick in picks.items()
    }
    expected = xr.DataArray(counts, dims=("obs", "var")).isel(by_position)
    np.testing.assert_array_equal(rows_of(open_table(path, array="X", iselect=picks)), expected)


def test_categories_serve_as_truth_and_in_where(anndata):
    table = open_table(anndata[0], array="obsm/X_pca", truth="obs/cell_type")
    assert whole(table).columns["truth"][:7].tolist() == [0, 1, 2, 0, 1, -2, 0]
    table = open_table(anndata[0], array="X", where={"obs/cell_type": {"in": ["T"]}}, ids="obs/_index")
    assert table.grid.ids_at(whole(table).positions()[:2]).tolist() == ["cell2", "cell8"]
    assert table.feature_names[:2] == ("gene0", "gene1")


@pytest.mark.parametrize(
    ("ends", "names"),
    [
        ({"start": "B2", "stop": "B10"}, ("B2", "B9", "B10")),
        ({"start": "B9", "stop": "B1"}, ("B1", "B2", "B9")),
        ({"start": "B9"}, ("B9", "B10", "B11")),
        ({"stop": "B9", "step": 2}, ("B1", "B9")),
    ],
)
def test_a_range_of_names_follows_their_stored_order(ends, names):
    bands = xr.DataArray(np.eye(5), {"band": ["B1", "B2", "B9", "B10", "B11"]}, ("row", "band"))
    assert open_table(bands, select={"band": ends}).feature_names == names


def test_a_coordinate_that_does_not_fit_is_not_dropped_silently(stored, scene):
    path = stored(scene)
    zarr.open_array(path / "x").resize((9,))
    with pytest.warns(DclustWarning, match="coordinate x"):
        open_table(path, features="band")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"array": None}, "several arrays: .*cloud"),
        ({"array": "heatt"}, "Did you mean 'heat'"),
        ({"where": {"cloud": {"maxi": 1}}}, "Did you mean 'max'"),
        ({"features": ["depth"]}, "no dimension 'depth'"),
        ({"features": ["time", "lat", "lon"]}, "No dimension is left"),
        ({"select": {"lat": {"start": 0, "stop": 5}}}, "selects nothing: lat has 45.1"),
        ({"select": {"lat": [44]}}, "44 is not among"),
        ({"select": {"lat": {"start": "north"}}}, "cannot be compared"),
        ({"select": {"time": {"last": 30}}}, "must be a duration"),
        ({"select": {"time": {"start": "soon"}}}, "cannot be compared"),
        ({"iselect": {"lat": [6]}}, "outside 0 to 5"),
        ({"iselect": {"lat": [1, 1]}}, "more than once"),
        ({"where": {"cloud": {}}}, "give min, max or in"),
        ({"features": ["lat"], "weights": "area"}, "one value for each row"),
        ({"weights": "heat"}, "not negative"),
        ({"truth": "cloud"}, "integers or strings"),
    ],
)
def test_a_mistake_is_named(cube, keys, message):
    with pytest.raises(InputError, match=message):
        whole(open_table(cube, **{"array": ["heat"]} | keys))


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("dtype", [str, "U200"])
def test_kept_rows_take_no_more_than_their_budget_however_long_their_strings(tmp_path, dtype):
    root, n_rows = zarr.create_group(tmp_path), 20_000
    root["data"] = np.ones((n_rows, 2), np.float32)
    classes = np.array([letter * 200 for letter in "abc"] + [""])[np.arange(n_rows) % 4]
    for name, values in (("truth", classes), ("ids", np.strings.zfill(np.arange(n_rows).astype(str), 200))):
        root.create_array(name, shape=(n_rows,), dtype=dtype)[:] = values
    blocks = keep(open_table(tmp_path, array="data", truth="truth", ids="ids").blocks)
    held = [block for span in blocks.kept.spans.values() for block in span]
    assert sum(block.__sizeof__() for block in held) <= len(held) * blocks.block_bytes < blocks.kept.n_bytes
    truth = np.concatenate([block.columns["truth"] for block in held])
    assert len(set(map(id, truth))) <= 4 * len(held)
    np.testing.assert_array_equal(truth, classes)


def test_a_class_of_none_is_no_class():
    rows = xr.Dataset(
        {"x": ("row", np.arange(4.0)), "kind": ("row", np.array(["a", None, np.nan, "b"], object))}
    )
    assert whole(open_table(rows, array="x", truth="kind")).columns["truth"].tolist() == ["a", "", "", "b"]


@pytest.mark.filterwarnings("ignore:The data type")
def test_byte_strings_of_any_length_are_text(tmp_path):
    root, names = zarr.create_group(tmp_path), ["a", "", "é"]
    root["data"] = np.ones((3, 2))
    stored_names = root.create_array("names", shape=(3,), dtype="variable_length_bytes")
    stored_names[:] = np.array([name.encode() for name in names], object)
    table = open_table(tmp_path, array="data", truth="names", ids="names")
    assert whole(table).columns["truth"].tolist() == table.grid.ids_at(np.arange(3)).tolist() == names


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize(("dtype", "row_bytes"), [(str, 200), ("U200", 800)])
@pytest.mark.parametrize("keys", [{"truth": "kind"}, {"where": {"kind": {"in": ["a" * 200, "b" * 200]}}}])
def test_a_block_never_holds_all_its_strings_at_once(tmp_path, dtype, row_bytes, keys):
    root, shape = zarr.create_group(tmp_path), (200, 1000)
    root.create_array("data", data=np.ones(shape, np.float32), chunks=shape)
    kinds = np.array(["a" * 200, "b" * 200], object)[np.random.default_rng(0).integers(2, size=shape)]
    root.create_array("kind", shape=shape, dtype=dtype, chunks=(64, 64))[:] = kinds
    reader = open_table(tmp_path, array="data", features=[], **keys).reader
    reader(0)  # imports and compiles
    tracemalloc.start()
    try:
        block, peak = reader(0), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(block) == kinds.size
    assert peak < row_bytes * kinds.size
    assert "where" in keys or block.columns["truth"].tolist() == kinds.ravel().tolist()


def test_one_picked_string_is_the_class_of_every_row(stored):
    rows = xr.Dataset(
        {"x": (("site", "row"), np.ones((2, 3))), "kind": ("site", np.array(["a", "b"], object))}
    )
    table = open_table(stored(rows), array="x", features=[], iselect={"site": 1}, truth="kind")
    assert whole(table).columns["truth"].tolist() == ["b"] * 3
