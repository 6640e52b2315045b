"""Longitudes in either convention, masks of positions, and the names in a condition."""

import numpy as np
import pytest
import xarray as xr
import zarr

from dclust import DclustWarning, InputError, KMeans, open_table

FROM_0, FROM_180 = np.arange(0, 360, 30.0), np.arange(-180, 180, 30.0)


def selected(longitudes, selector, name="lon", attrs=None):
    values = xr.DataArray(np.ones(len(longitudes)), {name: (name, longitudes, attrs)}, name)
    table = open_table(values, select={name: selector})
    return table.to_xarray(np.zeros(table.row_shape))[name].values.tolist()


@pytest.mark.parametrize("grid", [FROM_0, FROM_180, np.float32(FROM_0), np.arange(0, 361, 30), FROM_0[::-1]])
@pytest.mark.parametrize("start", [270, -90])
def test_a_range_runs_eastward_on_a_global_grid(grid, start):
    assert np.mod(selected(grid, slice(start, 30)), 360).tolist() == [270, 300, 330, 0, 30]


@pytest.mark.parametrize(
    ("grid", "selector", "expected"),
    [
        (FROM_180, slice(150, -150), [150, -180, -150]),
        (FROM_180, slice(150, 210), [150, -180, -150]),
        (FROM_0, slice(60, 0), [*FROM_0[2:], 0]),
        (FROM_0, slice(-180, 180), [*FROM_0[6:], *FROM_0[:6]]),
        (FROM_0, slice(0, 360), [*FROM_0]),
        (FROM_0, slice(-90, 30, 2), [270, 330, 30]),
        (FROM_0, slice(None, -120), [180, 210, 240]),
        (FROM_0, slice(300, None), [300, 330]),
        (FROM_0, [-90, 30], [270, 30]),
        (np.arange(230, 300, 10), slice(-120, -100), [240, 250, 260]),
        (np.arange(230, 300, 10), slice(-100, -120), [240, 250, 260]),
        (np.arange(-20, 40, 10), slice(20, -10), [-10, 0, 10, 20]),
        (np.arange(-20, 40, 10), slice(350, 10), [-10, 0, 10]),
        (np.arange(100, 301, 50), slice(295, 105), [150, 200, 250]),
    ],
)
def test_either_convention_selects_the_same_meridians(grid, selector, expected):
    assert selected(grid, selector) == expected


def test_a_numbered_longitude_as_from_grib_turns():
    assert selected(FROM_0, slice(-30, 30), "lon_0") == [330, 0, 30]


def test_only_longitudes_turn():
    assert selected(FROM_0, slice(330, 0), "x", {"units": "degrees_east"}) == [330, 0]
    assert selected(FROM_0, slice(330, 270), "x", {"units": "m"}) == [270, 300, 330]
    assert selected(np.arange(0, 9000, 7), slice(14, 21)) == [14, 21]


def test_a_condition_on_longitude_turns_too(rows_of):
    stations = xr.DataArray(FROM_0, {"lon": ("station", FROM_0)}, "station")
    rows = rows_of(open_table(stations, where={"lon": {"min": -60, "max": 30}}))
    assert rows[np.isfinite(rows)].tolist() == [0, 30, 300, 330]


def test_booleans_are_a_mask(stored, cube, rows_of):
    north = cube.lat > 43
    path = stored(cube[["heat"]].assign(north=north))
    for mask in (north.values.tolist(), north.values, north, "north"):
        table = open_table(path, array="heat", features="time", iselect={"lat": mask})
        np.testing.assert_array_equal(rows_of(table), cube.heat[:, :3].transpose(..., "time"))
    for wrong in ([False, True], True, [True, 1, 2, 3, 4, 5]):
        with pytest.raises(InputError, match="true or false for each of the 6"):
            open_table(path, features="time", array="heat", iselect={"lat": wrong})


def test_a_column_of_var_masks_the_genes(anndata, rows_of):
    path, counts = anndata
    variable = np.arange(30) % 7 == 0
    zarr.open_group(path).create_array("var/highly_variable", data=variable)
    table = open_table(path, array="X", iselect={"var": "var/highly_variable"})
    np.testing.assert_array_equal(rows_of(table), counts[:, variable])
    assert table.feature_names[:2] == ("gene0", "gene7")


def test_an_unknown_category_is_refused_with_the_near_name(anndata):
    with pytest.raises(InputError, match=r"no 'nk'\. Did you mean 'NK'"):
        open_table(anndata[0], array="X", where={"obs/cell_type": {"in": ["B", "nk"]}})
    with pytest.raises(InputError, match="It holds: B, NK, T"):
        open_table(anndata[0], array="X", where={"obs/cell_type": {"in": "macrophage"}})


def test_plain_text_may_lack_a_name_that_is_not_a_misspelling():
    cells = xr.Dataset({"v": ("row", [1.0, 2]), "phase": ("row", ["G1", "G2M"])})
    with pytest.raises(InputError, match="Did you mean 'G2M'"):
        open_table(cells, where={"phase": {"in": ["G1", "g2m"]}})
    with pytest.warns(DclustWarning, match="no 'S'"):
        open_table(cells, where={"phase": {"in": ["G1", "S"]}})


def test_ordered_categories_compare_by_their_order(anndata, rows_of):
    group = zarr.open_group(anndata[0])
    group["obs/cell_type"].attrs["ordered"] = True
    group["obs/cell_type/categories"][:] = ["low", "medium", "high"]
    rows = rows_of(open_table(anndata[0], array="X", where={"obs/cell_type": {"min": "medium"}}))
    np.testing.assert_array_equal(np.isfinite(rows[:, 0]), group["obs/cell_type/codes"][:] >= 1)


def test_a_stacked_dimension_unstacks_to_the_map(cube):
    table = open_table(cube.heat.stack(cell=["lat", "lon"]), features="time")
    labels = table.to_xarray(np.arange(48)).unstack().sel(lat=cube.lat)
    np.testing.assert_array_equal(labels, np.arange(48).reshape(6, 8))
    table = open_table(cube.heat.stack(cell=["lat", "lon"]), features="cell")
    centres = table.features_to_xarray(KMeans(1).fit(table).cluster_centers_).unstack()
    np.testing.assert_allclose(centres[0].sel(lat=cube.lat), cube.heat.mean("time"), atol=1e-6)
