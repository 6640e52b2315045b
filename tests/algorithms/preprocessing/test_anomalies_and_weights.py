"""`Anomaly` and `FeatureWeights` against the same arithmetic in xarray."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import dclust
from dclust import Anomaly, FeatureWeights, InputError, open_table

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:.*dtype=object", "ignore:X does not have valid"
)
MAP = ["lat", "lon"]


def cube(calendar="standard", start="2001-01-01", n_days=800):
    time = xr.date_range(start, periods=n_days, calendar=calendar)
    rng = np.random.default_rng(0)
    season = 20 * np.cos(np.arange(n_days) / 58)[:, None, None]
    coords = {"time": time, "lat": np.float32([90, 60, 30, -10]), "lon": [-10.0, 0, 10]}
    return xr.Dataset(
        {
            "z": (("time", *MAP), 5000 + season + rng.normal(size=(n_days, 4, 3))),
            "u": (("time", *MAP), rng.normal(size=(n_days, 4, 3))),
            "batch": ("time", rng.choice(["b", "a", "c"], n_days).astype(object)),
            "cell": (("lon", "lat"), rng.uniform(1, 2, (3, 4))),
        },
        coords,
    )


@pytest.fixture(params=["memory", "dask", "store"])
def source(request, tmp_path):
    def make(data):
        if request.param == "store":
            data.chunk(time=70).to_zarr(tmp_path / "cube.zarr", mode="w")
            return tmp_path / "cube.zarr"
        return data.chunk(time=70) if request.param == "dask" else data

    return make


def less_means(values, by, fitted=None):
    return values.groupby(by) - (values if fitted is None else fitted).groupby(by).mean()


def as_rows(values, *row_dims):
    values = values.transpose(*row_dims, ...)
    return values.values.reshape(*values.shape[: len(row_dims)], -1)


@pytest.mark.parametrize(
    ("by", "calendar"),
    [
        ("time.month", "standard"),
        ("time.dayofyear", "360_day"),
        ("time.season", "noleap"),
        ("batch", "standard"),
    ],
)
def test_rows_lose_the_means_of_their_groups(source, by, calendar):
    data = cube(calendar)
    table = open_table(source(data), array="z", features=MAP, iselect={"time": slice(5, None)})
    expected = less_means(data.set_coords("batch").z[5:], by)
    assert_allclose(Anomaly(by).fit_transform(table), as_rows(expected, "time"), atol=1e-9)


def test_new_rows_lose_the_means_of_the_fit_and_a_new_group_is_refused(source):
    first, second = cube(n_days=90), cube(start="2005-02-10", n_days=60)
    anomaly = Anomaly("time.month").fit(open_table(first, array="z", features=MAP))
    assert_array_equal(anomaly.groups_, [1, 2, 3])
    keys = {"array": "z", "features": MAP}
    known = open_table(source(second), iselect={"time": slice(40)}, **keys)
    expected = less_means(second.z[:40], "time.month", first.z)
    assert_allclose(anomaly.transform(known), as_rows(expected, "time"), atol=1e-9)
    with pytest.raises(InputError, match="no mean for 4: it was fitted on 1, 2, 3"):
        np.asarray(anomaly.transform(open_table(source(second), **keys)))
    with pytest.raises(InputError, match="open_table"):
        anomaly.transform(np.ones((2, 12)))


def test_means_follow_row_weights_and_rows_without_a_group_are_missing(source):
    data = cube(n_days=200)
    data["batch"] = ("time", np.resize([1.0, 2, 3, np.nan], 200))
    data["trust"] = (data.cell * (data.batch != 3)).where(data.lat > 0, 0)
    data.z[7, 0, 0] = np.nan
    table = open_table(source(data), array=["z", "u"], weights="trust")
    found = np.asarray(Anomaly("batch").fit_transform(table))[..., 0]
    for batch in (1, 2, 3):
        members = data.z.where(data.batch == batch)
        mean = members.mean() if batch == 3 else members.weighted(data.trust).mean()
        assert_allclose(found[batch - 1 :: 4], (members - mean)[batch - 1 :: 4], atol=1e-9)
    assert np.isnan(found[3::4]).all()


@pytest.mark.parametrize("kind", [int, str])
def test_a_large_array_of_groups_is_read_by_blocks(tmp_path, kind):
    rng = np.random.default_rng(1)
    batch = np.sort(rng.integers(0, 12, 70_000))
    rows = rng.normal(size=(70_000, 2)) + batch[:, None]
    data = xr.Dataset(
        {
            "x": (("row", "f"), rows),
            "batch": ("row", batch.astype(kind).astype(object if kind is str else int)),
        }
    )
    data.chunk(row=9000).to_zarr(tmp_path / "rows.zarr")
    found = Anomaly("batch").fit_transform(open_table(tmp_path / "rows.zarr", array="x"))
    assert_allclose(found, less_means(data.x, data.batch), atol=1e-9)


def test_series_lose_their_own_climatology(source):
    data = cube()
    data["z"][3] = np.nan
    table = open_table(source(data), array=["z", "u", "cell"], features=["lon", "time"])
    with pytest.warns(dclust.DclustWarning, match="Dropped"):
        anomaly = Anomaly("time.month").fit(table)
    parts = [less_means(data[name], "time.month").dropna("time").transpose(..., "time") for name in "zu"]
    expected = np.hstack([as_rows(part, "lat") for part in [*parts, data.cell]])
    assert_allclose(anomaly.transform(table), expected, atol=1e-9)
    assert anomaly.cost_on(table.blocks).passes == 0


def test_an_xarray_needs_no_table():
    series = cube().z[:, 0].drop_vars("lon")
    assert_allclose(Anomaly("time.month").fit_transform(series), less_means(series, "time.month"), atol=1e-9)


def test_weights_multiply_squared_distances(source):
    data = cube(n_days=20)
    data["z"][:, 2, 1] = data["cell"][1, 2] = np.nan
    table = open_table(source(data), array=["z"], features=MAP, select={"lon": [10, 0]})
    chosen = data.sel(lon=[10, 0])
    area = np.cos(np.deg2rad(chosen.lat.astype(float)))
    for by, weights in [
        ("area", area),
        ("cell", chosen.cell),
        (data.cell[::-1], chosen.cell),
        (chosen.cell.T.values, chosen.cell),
    ]:
        with pytest.warns(dclust.DclustWarning, match="Dropped"):
            weigher = FeatureWeights(by).fit(table)
        expected = np.delete(as_rows(chosen.z * np.sqrt(weights), "time"), 5, axis=1)
        assert_allclose(weigher.transform(table), expected, atol=1e-4)
    assert_allclose(weigher.inverse_transform(expected), np.delete(as_rows(chosen.z, "time"), 5, axis=1))


def test_weights_by_the_names_of_arrays_and_features():
    table = open_table(cube(n_days=5), array=["z", "u"], features=["lon"])
    weigher = FeatureWeights({"u": 4, "z lon=0.0": 0}).fit(table)
    assert_array_equal(weigher.weights_, [1, 0, 1, 4, 4, 4])


def test_a_pipeline_on_lazy_input_keeps_the_coordinates():
    data = cube(n_days=100)
    steps = make_pipeline(dclust.StandardScaler(), Anomaly("time.month"), FeatureWeights("cell"))
    found = steps.fit_transform(open_table(data.chunk(time=30), array="z", features=MAP))
    expected = less_means(data.z / data.z.std("time"), "time.month") * np.sqrt(data.cell)
    assert_allclose(found, as_rows(expected, "time"), atol=1e-9)


@pytest.mark.parametrize(
    ("step", "features", "message"),
    [
        (Anomaly("time.moth"), MAP, "Did you mean 'month'"),
        (Anomaly("bach"), MAP, "Did you mean 'batch'"),
        (Anomaly("lat.month"), MAP, "not dates"),
        (Anomaly("u"), MAP, "along the rows alone"),
        (Anomaly("time.dayofyear"), MAP, "no group has more than one row"),
        (Anomaly("time.dayofyear"), ["time"], "no group has more than one feature"),
        (FeatureWeights("area"), ["time"], "needs a latitude"),
        (FeatureWeights("cell"), ["time"], "To weigh rows"),
        (FeatureWeights("batch"), ["time"], "does not hold numbers"),
        (FeatureWeights("lat"), MAP, "weight -10.0"),
        (FeatureWeights({"zz": 2}), MAP, "Did you mean 'z'"),
        (FeatureWeights({"z": "2"}), MAP, "must be a number"),
        (FeatureWeights({"z": 0}), MAP, "every feature the weight zero"),
        (FeatureWeights([1, 2]), MAP, r"shape \(2,\)"),
        (make_pipeline(dclust.PCA(), FeatureWeights("area")), MAP, "PCA has replaced them"),
    ],
)
def test_what_cannot_work_is_refused(step, features, message):
    with pytest.raises(InputError, match=message):
        step.fit(open_table(cube(n_days=40).chunk(), array="z", features=features))
