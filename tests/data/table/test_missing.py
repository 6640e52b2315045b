"""Values that mean missing, and features that hold nothing."""

import numpy as np
import pytest
import xarray as xr
import zarr
from sklearn.pipeline import make_pipeline

from dclust import PCA, DclustWarning, InputError, KMeans, StandardScaler, open_table
from dclust.data.table.usable_features import usable_table


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_border_of_declared_fill_is_left_out(stored, scene, zarr_format):
    table = open_table(stored(scene, zarr_format=zarr_format), features=["band"])
    model = KMeans(2, random_state=0).fit(table)
    labels = table.to_xarray(model.labels_)
    np.testing.assert_array_equal(labels == -2, scene.reflectance[0] == -9999)
    xr.testing.assert_identical(labels.y.variable, scene.y.variable)
    assert labels[labels.grid_mapping].crs_wkt == "EPSG:32633"
    assert list(model.feature_names_in_) == ["red", "green", "blue"]
    assert sorted(model.cluster_centers_.tolist()) == [[100, 101, 102], [900, 901, 902]]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768},
        {"dtype": "u2", "scale_factor": 0.01, "_FillValue": 0},
        {"dtype": "f4", "_FillValue": 1e20},
        {"dtype": "f4", "missing_value": 1e20, "_FillValue": None},
    ],
)
def test_values_are_masked_and_then_scaled(stored, rows_of, zarr_format, encoding):
    kelvin = np.array([[280.5, 290.25], [np.nan, 270], [300, 310.75]])
    dataset = xr.Dataset({"t": (("site", "level"), kelvin)})
    rows = rows_of(open_table(stored(dataset, zarr_format=zarr_format, encoding={"t": encoding})))
    np.testing.assert_allclose(rows, [[280.5, 290.25], [np.nan, np.nan], [300, 310.75]], rtol=1e-7)


def test_a_large_offset_keeps_the_precision_of_packed_values(stored, rows_of):
    path = stored(np.int16([[1], [2]]), attributes={"scale_factor": 0.001, "add_offset": 1e6})
    np.testing.assert_allclose(rows_of(open_table(path)) - 1e6, [[0.001], [0.002]], rtol=1e-5)


@pytest.mark.parametrize("attributes", [{}, {"_ARRAY_DIMENSIONS": ["row", "column"]}])
def test_zeros_are_data_under_the_default_fill_of_zarr_2(stored, rows_of, attributes):
    values = np.array([[0, 1], [0, 0], [2, 0]], np.int16)
    path = stored(values, zarr_format=2, fill_value=0, attributes=attributes)
    np.testing.assert_array_equal(rows_of(open_table(path)), values)


def test_nodata_adds_to_what_is_declared_and_infinity_is_missing(stored, rows_of):
    path = stored(np.float32([[1], [-9999.9], [-1], [np.inf], [5]]), attributes={"missing_value": -1})
    rows = rows_of(open_table(path, nodata=-9999.9))
    np.testing.assert_array_equal(rows.ravel(), [1, np.nan, np.nan, np.nan, 5])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_feature_that_is_missing_in_every_row_is_dropped_and_named(stored, cube, lazy):
    whole = cube.copy(deep=True)
    cube["rain"][:] = np.nan
    cube["heat"][0] = np.nan
    keys = {"array": ["heat", "rain", "cloud"]}
    table = open_table(cube.chunk(time=7) if lazy else stored(cube), **keys)
    with pytest.warns(DclustWarning, match="missing in every row: rain"):
        model = KMeans(3, random_state=0).fit(table)
    labels = np.asarray(model.labels_)
    assert list(model.feature_names_in_) == ["heat", "cloud"]
    np.testing.assert_array_equal(labels == -2, cube.heat.isnull())
    np.testing.assert_array_equal(model.predict(table), labels)
    np.testing.assert_array_equal(model.predict(open_table(whole, **keys))[1:], labels[1:])
    assert table.features_to_xarray(model.cluster_centers_).sel(feature="rain").isnull().all()


def test_an_unnamed_feature_is_dropped_by_its_number(stored):
    rows = np.random.default_rng(0).normal(size=(30, 3)) * [1, np.nan, 1]
    table = open_table(stored(rows))
    with pytest.warns(DclustWarning, match="x1"):
        model = KMeans(2, random_state=0).fit(table)
    np.testing.assert_array_equal(model.predict(open_table(stored(rows))), model.labels_)


def test_without_a_complete_row_the_features_most_often_missing_are_named(stored, cube):
    model = KMeans(2).fit(open_table(cube, array=["heat", "cloud", "rain"]))
    cube["rain"][:30] = np.nan
    cube["heat"][30:] = np.nan
    for use in (KMeans(2).fit, model.predict):
        with pytest.raises(InputError, match=r"Most often missing: rain \(75%\), heat \(25%\)\."):
            use(open_table(stored(cube), array=["heat", "cloud", "rain"]))


def test_a_where_that_excludes_every_row_is_named(cube):
    with pytest.raises(InputError, match="where"):
        usable_table(open_table(cube, array=["heat"], where={"cloud": {"min": 2}}))


def test_looking_for_a_complete_row_stops_at_the_first(stored):
    path = stored(np.ones((2**17, 4)), chunks=(2**13, 4))
    for number in set(range(16)) - {8, 9}:
        (path / f"c/{number}/0").write_bytes(b"never read")
    table = open_table(path)
    assert usable_table(table) is table


def test_a_bare_array_with_nan_raises_and_a_clean_one_gives_lazy_labels(stored):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    expected = KMeans(2, random_state=0).fit(rows).labels_

    def forms(rows):
        path = stored(rows, chunks=(10, 2))
        lazy = xr.DataArray(rows).chunk(10)
        return [path, str(path), zarr.open_array(path, mode="r"), zarr.array(rows), lazy, lazy.data]

    for bare in forms(rows):
        np.testing.assert_array_equal(KMeans(2, random_state=0).fit(bare).labels_.compute(), expected)
    rows[3, 1] = np.nan
    for bare in forms(rows):
        with pytest.raises(InputError, match="NaN"):
            KMeans(2).fit(bare)


def test_a_pipeline_carries_the_grid_and_the_missing_rows(stored, scene):
    table = open_table(stored(scene), features="band")
    pipeline = make_pipeline(StandardScaler(), PCA(1), KMeans(2, random_state=0)).fit(table)
    labels = np.asarray(pipeline.predict(table))
    np.testing.assert_array_equal(labels == -2, scene.reflectance[0] == -9999)
    assert labels[1, 1] != labels[1, 5]


def test_a_transformed_array_that_was_assigned_to_is_taken_as_it_now_is(stored):
    scaled = StandardScaler().fit_transform(open_table(stored(np.arange(1.0, 9).reshape(4, 2))))
    scaled[:, 0] = 7
    assert StandardScaler().fit(scaled).mean_[0] == 7


def test_named_features_are_matched_by_name_and_others_are_refused(stored, cube):
    path = stored(cube)
    model = KMeans(4, random_state=0).fit(open_table(path, array=["heat", "rain"]))
    np.testing.assert_array_equal(model.predict(open_table(path, array=["rain", "heat"])), model.labels_)
    with pytest.raises(InputError, match=r"Absent: \['rain'\]. Unknown to the model: \['cloud'\]"):
        model.predict(open_table(path, array=["heat", "cloud"]))
    with pytest.raises(InputError, match="Unknown to the model"):
        model.predict(open_table(path, array=["heat", "rain", "cloud"]))
    with pytest.raises(InputError, match="has 3 features, but the model needs 2"):
        model.predict(open_table(stored(np.ones((4, 3)))))


@pytest.mark.parametrize("packing", [{}, {"scale_factor": 2.0}])
@pytest.mark.parametrize("declared", [{}, {"_FillValue": 0}])
def test_zeros_in_a_zarr_2_raster_are_missing_only_if_xarray_was_told_so(
    stored, scene, rows_of, declared, packing
):
    raster = scene.reflectance.clip(0)
    raster.attrs = {"grid_mapping": "crs"} | declared | packing
    table = open_table(stored(scene.assign(reflectance=raster), zarr_format=2), features="band")
    np.testing.assert_array_equal(rows_of(table)[0, 0], [np.nan if declared else 0] * 3)


@pytest.mark.parametrize("x", [[1, 2], [0.5, 1.5]])
@pytest.mark.parametrize("encoding", [{}, {"_FillValue": 0}])
def test_a_fill_of_zero_in_zarr_2_means_what_it_does_to_xarray_which_wrote_it(stored, rows_of, x, encoding):
    path = stored(
        xr.Dataset({"v": ("x", np.uint16([0, 7]))}, {"x": x}), zarr_format=2, encoding={"v": encoding}
    )
    np.testing.assert_array_equal(rows_of(open_table(path)).ravel(), xr.open_zarr(path).v)


def test_zeros_are_data_where_the_coordinates_have_the_default_fill_too(tmp_path, rows_of):
    group = zarr.create_group(tmp_path, zarr_format=2)
    for name in ("x", "v"):
        group.create_array(name, data=np.arange(3.0), attributes={"_ARRAY_DIMENSIONS": ["x"]})
    assert rows_of(open_table(tmp_path)).ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("nodata", [-99.9, 40_000])
def test_nodata_that_no_feature_can_hold_is_refused(stored, nodata):
    path = stored(np.int16([[-999], [2]]), attributes={"scale_factor": 0.1})
    with pytest.raises(InputError, match=f"nodata: {nodata} .* int16"):
        open_table(path, nodata=nodata)


@pytest.mark.parametrize("scale", [[0.1, 0.2], "none", None])
def test_packing_that_is_not_one_number_is_refused(stored, scale):
    with pytest.raises(InputError, match="scale_factor is"):
        open_table(stored(np.int16([[1, 2]]), attributes={"scale_factor": scale}))


def test_a_coordinate_of_integers_keeps_its_gaps(stored, scene):
    scene = scene.assign_coords(height=("y", [1, np.nan, 3, 4, 5]))
    table = open_table(stored(scene, encoding={"height": {"dtype": "i2", "_FillValue": -1}}), features="band")
    np.testing.assert_array_equal(table.to_xarray(np.zeros((5, 7))).height, scene.height)


def test_a_dask_array_becomes_a_table_with_missing_rows(rows_of):
    values = np.where(np.arange(24).reshape(2, 3, 4) == 5, np.nan, 1)
    table = open_table(xr.DataArray(values).chunk(2).data, features=[-1])
    assert np.isnan(rows_of(table)).all(axis=-1).tolist() == [[False, True, False], [False] * 3]
