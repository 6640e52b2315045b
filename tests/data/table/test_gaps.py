"""Fill values and valid ranges that mean missing, and tables that lose most of their rows to gaps."""

import json

import numpy as np
import pytest
import xarray as xr

from dclust import AgglomerativeClustering, DclustWarning, InputError, KMeans, choose_k, open_table
from dclust.data.table.spec import InputSpec

NETCDF_FILL, LOWEST = 9.969209968386869e36, np.finfo(np.float32).min
nan = np.nan


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -9999), ("u1", 255), ("f4", 1e20)])
def test_a_fill_value_means_the_same_in_both_formats(stored, rows_of, dtype, fill):
    values = np.array([1, fill, 0], dtype)
    for names in ({"dimension_names": ["x"]}, {"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": ["x"]}}):
        rows = rows_of(open_table(stored(values, fill_value=fill, **names)))
        np.testing.assert_array_equal(rows.ravel(), [1, nan, 0])


def test_a_fill_of_zero_in_zarr_3_is_nodata_only_as_gdal_writes_it(stored, rows_of):
    path = stored(xr.Dataset({"v": ("X", np.uint16([0, 7]), {"AREA_OR_POINT": "Area"})}, {"X": [0.5, 1.5]}))
    assert rows_of(open_table(path)).ravel().tolist() == [0, 7]
    edit(path / "X/zarr.json", attributes={})
    np.testing.assert_array_equal(rows_of(open_table(path)).ravel(), [nan, 7])
    edit(path / "v/zarr.json", fill_value=None)
    assert rows_of(open_table(path)).ravel().tolist() == [0, 7]


@pytest.mark.parametrize(
    ("dtype", "gap", "attributes", "nodata"),
    [
        ("f4", NETCDF_FILL, {}, None),
        ("f8", NETCDF_FILL, {"missing_value": -1}, None),
        ("f4", NETCDF_FILL, {"scale_factor": 1.0}, None),
        ("i2", -32767, {"scale_factor": 1.0}, None),
        ("i4", -2147483647, {"units": "m"}, None),
        ("i1", -1, {"_Unsigned": "true", "_FillValue": 255}, None),
        ("i1", -1, {"_Unsigned": "true"}, 255),
        ("f4", LOWEST, {}, -3.40282e38),
        ("f4", -LOWEST, {"_FillValue": 3.4e38}, None),
        ("f8", LOWEST, {"nodata": "-3.4028235e+38"}, None),
        ("f8", np.float32(1e20), {"missing_value": 1e20}, None),
        ("f8", np.finfo(float).min, {}, -1.79769e308),
    ],
)
def test_default_and_rounded_fills_are_missing(stored, rows_of, dtype, gap, attributes, nodata):
    table = open_table(stored(np.array([1, gap, 2], dtype), attributes=attributes), nodata=nodata)
    np.testing.assert_array_equal(rows_of(table).ravel(), [1, nan, 2])


def test_the_default_fill_is_missing_in_weights_and_conditions(rows_of):
    dataset = xr.Dataset({"v": ("x", [1.0, 2]), "w": ("x", np.float32([1, NETCDF_FILL]))})
    for keys in ({"weights": "w"}, {"where": {"w": {"min": 0}}}):
        np.testing.assert_array_equal(rows_of(open_table(dataset, **keys)).ravel(), [1, nan])


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (np.int16([-1, 0, 100, 101]), {"valid_range": [0, 100]}),
        (np.float32([0, 0.1, 0.7, 0.8]), {"valid_min": 0.1, "valid_max": 0.7}),
        (np.int16([-2001, -2000, 10000, 10001]), {"valid_range": [-2000, 10000], "scale_factor": 1e-4}),
        (np.int16([-2001, -2000, 10000, 10001]), {"valid_range": [-2000.0, 10000.0], "scale_factor": 1e-4}),
        (np.int16([-2001, -2000, 10000, 10001]), {"valid_range": [-0.2, 1.0], "scale_factor": 1e-4}),
        (
            np.int16([-1, 0, 5000, 5001]),
            {"valid_range": [250.0, 300.0], "scale_factor": 0.01, "add_offset": 250},
        ),
        (np.int16([-1, 0, 9, 10]), {"valid_range": [0, 9], "scale_factor": -2.0}),
        (np.int8([0, 1, -6, -5]), {"valid_range": [1, -6], "_Unsigned": "true"}),
    ],
)
def test_values_outside_the_valid_range_are_missing_and_counted(stored, rows_of, values, attributes):
    path = stored(xr.Dataset({"v": (("band", "y", "x"), np.tile(values, (3, 1, 1)), attributes)}))
    for source in (path, xr.open_zarr(path, consolidated=False)):
        table = open_table(source, features="band")
        with pytest.warns(DclustWarning, match="^6 values of v lie outside"):
            assert np.asarray(KMeans(1).fit(table).labels_).tolist() == [[-2, 0, 0, -2]]
    assert np.isfinite(rows_of(open_table(path, features="band", valid_range="ignore"))).all()


def test_a_valid_range_holds_for_a_condition_but_not_after_arithmetic(stored, rows_of):
    path = stored(xr.Dataset({"v": ("x", [1.0, 2]), "cloud": ("x", np.uint8([50, 200]), {"valid_max": 100})}))
    np.testing.assert_array_equal(rows_of(open_table(path, where={"cloud": {"min": 9}})).ravel(), [1, nan])
    with xr.set_options(keep_attrs=True):
        shifted = xr.open_zarr(path, consolidated=False).cloud + 1000.0
    assert rows_of(open_table(shifted)).ravel().tolist() == [1050, 1200]


@pytest.fixture
def cloudy():
    rng = np.random.default_rng(0)
    return np.where(rng.random((3000, 23)) < 0.15, nan, rng.normal(size=(3000, 23)))


@pytest.mark.filterwarnings("ignore:The best k")
@pytest.mark.parametrize(
    "fit",
    [
        KMeans(2).fit,
        KMeans(2, metric="cosine").fit,
        AgglomerativeClustering(2).fit,
        lambda table: choose_k(KMeans(), table, [2, 3], "calinski_harabasz"),
    ],
)
def test_losing_most_rows_to_gaps_takes_the_users_word(stored, cloudy, fit):
    path, n_complete = stored(cloudy, chunks=(500, 23)), np.isfinite(cloudy).all(axis=1).sum()
    with pytest.raises(InputError, match=f"Only {n_complete} of the 3,000 .* fill .* incomplete_rows"):
        fit(open_table(path))
    fit(open_table(path, incomplete_rows="drop"))


def test_rows_that_are_empty_or_excluded_are_no_loss(cloudy):
    complete = np.isfinite(cloudy).all(axis=1)
    land = xr.DataArray(np.where(complete[:, None], cloudy, nan))
    masked = xr.Dataset({"v": (("row", "date"), cloudy), "clear": ("row", complete)})
    for table in (open_table(land), open_table(masked, where={"clear": {"in": [True]}})):
        np.testing.assert_array_equal(KMeans(2).fit(table).labels_ >= 0, complete)


def test_keys_that_are_not_used_leave_a_jobs_digest_as_it_was():
    assert not {"incomplete_rows", "valid_range"} & set(InputSpec().model_dump())
    assert InputSpec(incomplete_rows="drop").model_dump()["incomplete_rows"] == "drop"


@pytest.mark.parametrize(
    ("zarr_format", "change"),
    [
        (2, {"compressor": {"id": "imagecodecs_jpeg2k"}}),
        (2, {"filters": [{"id": "imagecodecs_jpeg2k"}]}),
        (3, {"codecs": [{"name": "imagecodecs_jpeg2k", "configuration": {}}]}),
        (3, {"codecs": [{"name": "bytes"}, {"name": "numcodecs.imagecodecs_jpeg2k"}]}),
    ],
)
def test_a_codec_that_is_not_installed_is_named(stored, zarr_format, change):
    path = stored(np.ones((2, 2), "u1"), zarr_format=zarr_format)
    edit(path / {2: ".zarray", 3: "zarr.json"}[zarr_format], **change)
    # Later releases of Zarr say so themselves, in the second of these ways.
    with pytest.raises(InputError, match=r"imagecodecs_jpeg2k(, which is not installed|' is not available)"):
        open_table(path)
