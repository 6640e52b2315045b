"""Results lie where their input does, by the conventions of CF, GDAL and GeoZarr."""

import numpy as np
import pytest
import xarray as xr
import zarr

import dclust
from dclust import open_table

WKT = 'PROJCRS["A made-up grid"]'
TRANSFORM = [10.0, 0.0, 500.0, 0.0, -10.0, 9000.0]
GEOZARR = {"proj:code": "EPSG:32633", "spatial:transform": TRANSFORM, "spatial:dimensions": ["Y", "X"]}
PART = {"Y": slice(1, 3), "X": slice(2, None, 2)}


def raster(group, attributes, name="v", coordinates=True, shape=(4, 6)):
    values = np.arange(np.prod(shape), dtype="i2").reshape(shape)
    values[1, 2] = -9999
    group.create_array(name, data=values, dimension_names=["Y", "X"], fill_value=-9999, attributes=attributes)
    centres = {"Y": 8995 - 10.0 * np.arange(4), "X": 505 + 10.0 * np.arange(6)}
    for dim in centres if coordinates else ():
        group.create_array(dim, data=centres[dim], dimension_names=[dim])


def labels_of(path, **keys):
    table = open_table(path, features=[], **keys)
    return table.to_xarray(np.zeros(table.row_shape, np.int32))


def geotransform(labels):
    return list(map(float, labels[labels.grid_mapping].GeoTransform.split()))


@pytest.fixture
def group(tmp_path):
    return zarr.create_group(tmp_path / "in.zarr")


@pytest.mark.parametrize(("attributes", "crs"), [({"_CRS": {"wkt": WKT}}, WKT), (GEOZARR, "EPSG:32633")])
def test_a_result_keeps_the_system_and_has_the_transform_of_its_part(group, tmp_path, attributes, crs):
    raster(group, attributes, coordinates="_CRS" in attributes)
    source = {"store": str(tmp_path / "in.zarr"), "features": [], "iselect": PART}
    output = {"store": str(tmp_path / "out"), "report": False}
    dclust.run({"input": source, "step": [{"use": "kmeans", "n_clusters": 1}], "output": output})
    for result in (dclust.open_result(tmp_path / "out"), xr.open_zarr(tmp_path / "out/latest/result.zarr")):
        labels = result.labels
        assert (labels.dtype, labels.nodata, labels.values.tolist()) == ("int32", -2, [[-2, 0], [0, 0]])
        assert labels[labels.grid_mapping].crs_wkt == crs
        assert (labels.X.axis, labels.X.values.tolist(), labels.Y.values.tolist()) == (
            "X",
            [525, 545],
            [8985, 8975],
        )
        assert geotransform(labels) == [515, 20, 0, 8990, 0, -10]
        moved = {"spatial:transform": [20, 0, 515, 0, -10, 8990]} if attributes is GEOZARR else {}
        assert {key: labels.attrs[key] for key in attributes} == attributes | moved


def test_an_uneven_part_has_coordinates_and_no_transform(group, tmp_path):
    raster(group, GEOZARR)
    labels = labels_of(tmp_path / "in.zarr", iselect={"X": [0, 1, 4]})
    assert "spatial:transform" not in labels.attrs
    assert "GeoTransform" not in labels.spatial_ref.attrs
    assert labels.X.values.tolist() == [505, 515, 545]


def test_a_rotated_transform_of_nodes_is_inherited_from_the_group(group, tmp_path):
    group.attrs.update(GEOZARR | {"spatial:transform": [8, 6, 0, 6, -8, 0], "spatial:registration": "node"})
    raster(group, {}, coordinates=False)
    a, b, c, d, e, f = labels_of(tmp_path / "in.zarr", iselect=PART).attrs["spatial:transform"]
    assert (a / 2 + b / 2 + c, d / 2 + e / 2 + f) == (8 * 2 + 6, 6 * 2 - 8)  # the node of row 1 and column 2


def test_the_transform_of_a_grid_mapping_follows_the_selection(stored, scene):
    scene.crs.attrs["GeoTransform"] = "-0.5 1 0 4.5 0 -1"
    labels = labels_of(stored(scene), iselect={"band": 0, "x": slice(3, 5)})
    assert geotransform(labels) == [2.5, 1, 0, 4.5, 0, -1]


def test_an_overview_covers_what_its_source_does(group, tmp_path):
    layout = [{"asset": "v"}, {"asset": "half", "derived_from": "v", "transform": {"scale": [2, 2]}}]
    group.attrs["multiscales"] = {"layout": layout}
    raster(group, {"_CRS": {"wkt": WKT}})
    raster(group.create_group("half"), {}, coordinates=False, shape=(2, 3))
    labels = labels_of(tmp_path / "in.zarr", array="half/v")
    assert (geotransform(labels), labels.spatial_ref.crs_wkt) == ([500, 20, 0, 9000, 0, -20], WKT)


def test_the_system_is_found_in_gdals_side_file(group, tmp_path):
    raster(group, {"COLOR_INTERPRETATION": ["Gray"]})
    entry = '<Array name="Sliced view of /{} ([0,::,::])">\n<SRS order="1,2">{}</SRS>\n</Array>'
    text = f"<PAMDataset>{entry.format('v2', 'another')}{entry.format('v', WKT)}</PAMDataset>"
    (tmp_path / "in.zarr/pam.aux.xml").write_text(text)
    assert labels_of(tmp_path / "in.zarr").spatial_ref.crs_wkt == WKT


def test_the_x_of_a_geographic_system_is_a_longitude(group, tmp_path):
    raster(
        group, {"proj:code": "EPSG:4326", "spatial:transform": [60, 0, -180, 0, -45, 90]}, coordinates=False
    )
    assert labels_of(tmp_path / "in.zarr", select={"X": slice(150, 210)}).X.values.tolist() == [150, -150]


def test_a_grid_mapping_may_lie_in_another_group(group, tmp_path):
    group.create_array("crs", data=np.zeros((), "i4"), attributes={"crs_wkt": WKT})
    raster(group.create_group("bands"), {"grid_mapping": "../crs"})
    labels = labels_of(tmp_path / "in.zarr", array="bands/v")
    assert labels[labels.grid_mapping].crs_wkt == WKT
