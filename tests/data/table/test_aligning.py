"""Arrays from other groups are paired by coordinate."""

import numpy as np
import pytest
import xarray as xr

from dclust import InputError, open_table

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def grouped(tmp_path):
    def write(**groups):
        for name, dataset in groups.items():
            dataset.to_zarr(tmp_path, group=name.replace("root", "").replace("_", "/") or None, mode="a")
        return tmp_path

    return write


CHANGES = {
    "reversed": lambda other: other.isel(lat=slice(None, None, -1)),
    "shuffled": lambda other: other.isel(
        time=np.random.default_rng(0).permutation(40), lon=np.roll(range(8), 3)
    ),
    "wider": lambda other: other.reindex(lat=np.float32([39.1, *other.lat[::-1]]), fill_value=1),
    "float64": lambda other: other.assign_coords(lat=other.lat.astype(float).round(1)).sortby("lat"),
    "turned": lambda other: other.assign_coords(lon=other.lon - 360),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("select", [{}, {"lat": slice(41, 44.5), "time": "2020-01-20"}])
def test_another_group_gives_the_table_of_one(grouped, cube, change, select):
    path = grouped(a=cube[["heat"]], b=CHANGES[change](cube.drop_vars("heat")))

    def read(source, a="", b=""):
        keys = {"weights": f"{b}area", "truth": f"{b}kind", "where": {f"{b}cloud": {"max": 0.5}}}
        table = open_table(source, array=[f"{a}heat", f"{b}rain"], select=select, **keys)
        block = table.reader(0, *(source.piece(0) for source in table.blocks.stages[0].inputs))
        lat = table.to_xarray(np.zeros(table.row_shape)).lat.values
        return block.rows, block.weights, block.columns["truth"], block.valid, lat

    np.testing.assert_equal(read(path, "a/", "b/"), read(cube))


def test_coordinates_are_inherited_from_any_parent(grouped, cube, rows_of):
    bare = cube[["heat"]].drop_vars(cube.coords)
    path = grouped(a=xr.Dataset(coords=cube.coords), a_deep=bare, b=cube[["cloud"]].sortby("lat"))
    rows = rows_of(open_table(path, array=["a/deep/heat"], where={"b/cloud": {"max": 0.5}}))
    np.testing.assert_array_equal(rows[..., 0], cube.heat.where(cube.cloud <= 0.5))


def test_other_coordinates_are_refused_by_name(grouped, cube):
    moved, part = cube[["cloud"]].assign_coords(lat=cube.lat + 0.5), cube[["cloud"]].isel(lat=slice(3))
    path = grouped(root=cube[["heat"]], moved=moved, part=part)
    with pytest.raises(InputError, match="moved/cloud lies on moved/lat"):
        open_table(path, array=["heat", "moved/cloud"])
    with pytest.raises(InputError, match=r"part/cloud .* lack 3 of the table's 6 along lat"):
        open_table(path, array=["heat"], weights="part/cloud")
    assert open_table(path, array=["heat"], weights="part/cloud", iselect={"lat": [2, 0]}).shape == (640, 1)


def test_swaths_on_other_latitudes_are_refused(grouped):
    swath = xr.Dataset({"v": (("y", "x"), np.ones((2, 2)))}, {"lat": (("y", "x"), [[1.0, 2], [3, 4]])})
    path = grouped(a=swath, b=swath.isel(y=[1, 0]), c=swath)
    assert open_table(path, array=["a/v", "c/v"]).shape == (4, 2)
    with pytest.raises(InputError, match="b/v lies on b/lat"):
        open_table(path, array=["a/v", "b/v"])
