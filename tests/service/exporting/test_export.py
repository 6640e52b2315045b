"""Exported files, as the libraries of each format read them."""

import csv
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401 - it adds `.rio`
import xarray as xr
from affine import Affine
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import dclust
from dclust.cli import app
from dclust.data.storage.locations import object_store
from dclust.engine import layout
from dclust.report.colours import colours
from dclust.service.exporting import geotiff

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")

UTM = Affine(28.499999999274539, 0, 288776.2500008031, 0, -28.499999999274539, 9120760.750028737)
TEXTS = ["=1+1", "+x", "-x", "@x", " =x", "\tx", 'a,"b"\nc', "é", "007", ""]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**13)
    monkeypatch.setattr(geotiff, "_WINDOW", 16)


@pytest.fixture
def cluster_cube(blobs, job, tmp_path):
    """Runs a job on a cube with the given coordinates and four bands, and returns its result."""

    def run(coords, change=lambda cube: cube, step=None, source=None, **results):
        shape = [len(values) for values in coords.values()]
        rows = np.random.default_rng(0).permutation(blobs(*[np.prod(shape)] * 3)[0])[: np.prod(shape)]
        rows[1] = np.nan
        cube = change(xr.DataArray(rows.reshape(*shape, 4), coords, (*coords, "band")))
        cube.to_dataset(name="data").to_zarr(tmp_path / "in.zarr", mode="w")
        steps = [step] if step else []
        dclust.run(
            job(*steps, source={"features": ["band"]} | (source or {}), results=results | {"report": False})
        )
        return dclust.open_result(tmp_path / "out").load()

    return run


def in_utm(cube):
    return cube.rio.write_crs(32633).rio.write_transform(UTM)


SCENE = {"y": UTM.f + UTM.e * (np.arange(20) + 0.5), "x": UTM.c + UTM.a * (np.arange(35) + 0.5)}
DAYS = {"time": pd.date_range("2026-01-01", periods=3)}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_table_has_each_row_with_its_coordinates(suffix, cluster_cube, output, tmp_path):
    result = cluster_cube(DAYS | SCENE, in_utm, arrays=["labels", "distance", "distances"])
    file = dclust.export(output, tmp_path / f"new/rows.{suffix}")
    found = pd.read_parquet(file) if suffix == "parquet" else pd.read_csv(file, parse_dates=["time"])
    expected = (
        result[["labels", "distance"]].drop_vars("spatial_ref").to_dataframe(["time", "y", "x"]).reset_index()
    )
    for cluster in range(3):
        expected[f"distances_{cluster}"] = result["distances"].sel(cluster=cluster).values.ravel()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_ids_keep_their_name_and_their_text_stays_text(cluster_cube, output, tmp_path):
    names = np.array(TEXTS * 3, object)
    result = cluster_cube({"=package": names}, source={"ids": "=package"})
    assert pd.read_parquet(dclust.export(output, tmp_path / "a.parquet"))["=package"].tolist() == TEXTS * 3
    with Path(dclust.export(output, tmp_path / "a.csv")).open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert header == ["'=package", "labels"]
    assert [line[0] for line in lines[:10]] == ["'" + text for text in TEXTS[:6]] + TEXTS[6:]
    assert [int(line[1]) for line in lines] == result["labels"].values.tolist()


def test_imported_ids_get_their_name_back(job, output, tmp_path):
    (tmp_path / "a.csv").write_text("package,size\nzsh,1\nvim,2\ngit,50\n")
    CliRunner().invoke(
        app, ["import", str(tmp_path / "a.csv"), str(tmp_path / "in.zarr"), "--ids", "package"]
    )
    dclust.run(job(source={"ids": "ids"}, results={"report": False}))
    found = pd.read_parquet(dclust.export(output, tmp_path / "a.parquet"))
    assert (list(found), found["package"].tolist()) == (["package", "labels"], ["zsh", "vim", "git"])


def test_dates_of_a_models_calendar_and_positions_are_written(cluster_cube, output, tmp_path):
    days = xr.date_range("2000-02-29", periods=2, calendar="360_day")
    cluster_cube(
        {"time": days, "cell": range(9)},
        lambda cube: cube.drop_vars("cell"),
        {"use": "pca", "n_components": 2},
    )
    found = pd.read_parquet(dclust.export(output, tmp_path / "a.parquet"))
    assert list(found) == ["time", "cell", "embedding_0", "embedding_1"]
    assert found.iloc[-1].tolist()[:2] == ["2000-02-30T00:00:00", 8]


def test_a_geotiff_lies_where_the_input_does_in_the_reports_colours(cluster_cube, output, tmp_path):
    labels = cluster_cube(SCENE, in_utm, {"use": "dbscan", "eps": 1.2})["labels"].values
    assert {-2, -1, 0} <= set(labels.ravel())
    with rasterio.open(dclust.export(output, tmp_path / "a.tif")) as file:
        assert (file.crs, file.transform, file.nodata) == ("EPSG:32633", UTM, 255)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert_array_equal(file.read(1), np.select([labels == -2, labels == -1], [255, 254], labels))
        assert [file.colormap(1)[code] for code in (1, 254)] == list(
            map(tuple, (255 * colours([1, -1])).round())
        )
    assert [path.name for path in tmp_path.glob("*.*") if path.suffix != ".zarr"] == ["a.tif"]


def test_dates_become_bands_and_a_box_across_greenwich_has_north_up(cluster_cube, output, tmp_path):
    globe = DAYS | {"lat": np.arange(-40, 50, 10.0), "lon": np.arange(0, 360, 10.0)}
    source = {"select": {"lon": {"start": -30, "stop": 20}}}
    result = cluster_cube(globe, source=source, arrays=["labels", "distance"])
    with rasterio.open(dclust.export(output, tmp_path / "a.tif", arrays=["distance"])) as file:
        assert (file.crs, file.transform) == ("EPSG:4326", Affine(10, 0, -35, 0, -10, 45))
        assert file.descriptions[1].startswith("time 2026-01-02")
        assert_array_equal(file.read(), result["distance"].values[:, ::-1])


def test_ids_beyond_a_byte_take_two(cluster_cube, output, tmp_path):
    labels = cluster_cube(SCENE, in_utm, {"use": "kmeans", "n_clusters": 255})["labels"].values
    with rasterio.open(dclust.export(output, tmp_path / "a.tif")) as file:
        assert_array_equal(file.read(1, masked=True).astype(int).filled(-2), labels)


def test_netcdf_holds_the_whole_result(cluster_cube, output, tmp_path):
    def named(cube):
        return in_utm(cube).assign_coords(band=list("rgbn"))

    result = cluster_cube(DAYS | SCENE, named, arrays=["labels", "distances"], exemplars=2)
    with warnings.catch_warnings(action="error", category=xr.SerializationWarning):  # of loading whole
        file = dclust.export(output, tmp_path / "a.nc")
    with xr.open_dataset(file) as found:
        xr.testing.assert_equal(found, result)
        assert found["labels"].dtype == np.int32
    with rasterio.open(f"netcdf:{file}:labels") as raster:
        assert (raster.crs, raster.transform) == ("EPSG:32633", pytest.approx(UTM, rel=1e-9))
        assert raster.read(1, masked=True).mask.sum() == 1


def test_a_failure_leaves_the_earlier_file_and_no_other(cluster_cube, output, tmp_path, monkeypatch):
    cluster_cube(DAYS | SCENE)
    (file := tmp_path / "files/a.csv").parent.mkdir()
    file.write_text("earlier")
    with pytest.raises(dclust.InputError, match="--force"):
        dclust.export(output, file)
    last = max((output / "latest/result.zarr/labels/c").glob("*/*/*"))
    last.write_bytes(last.read_bytes()[::-1])
    with pytest.raises(ValueError, match="checksum"):
        dclust.export(output, file, force=True)
    assert [(path.name, path.read_text()) for path in file.parent.iterdir()] == [("a.csv", "earlier")]


@pytest.mark.parametrize(
    ("coords", "file", "arrays", "message"),
    [
        (SCENE, "a.xlsx", None, "one of .parquet, .csv"),
        (SCENE, "a.csv", ["distance"], "no array 'distance' of rows. It has labels"),
        (SCENE, "out/runs/a.csv", None, "among the runs"),
        ({"=cell": range(30)}, "a.nc", None, "does not allow the name '=cell'"),
        ({"cell": range(30)}, "a.tif", None, "rows on a grid"),
        ({"y": [0, 1, 5], "x": range(9)}, "a.tif", None, "evenly spaced"),
    ],
)
def test_what_cannot_be_exported_is_refused(coords, file, arrays, message, cluster_cube, output, tmp_path):
    cluster_cube(coords)
    with pytest.raises(dclust.InputError, match=message):
        dclust.export(output, tmp_path / file, arrays=arrays)
    assert not (tmp_path / file).exists()


def test_a_missing_extra_gives_the_command_that_installs_it(cluster_cube, output, tmp_path, monkeypatch):
    cluster_cube(SCENE)
    monkeypatch.setitem(sys.modules, "rioxarray", None)
    with pytest.raises(dclust.InputError, match="pip install rioxarray"):
        dclust.export(output, tmp_path / "a.tif")


def test_the_command_exports_an_earlier_run_to_an_object_store(cluster_cube, output, s3):
    cluster_cube({"cell": range(30)})
    first = dclust.status(output).run_id
    cluster_cube({"cell": range(40)})
    said = CliRunner().invoke(app, ["export", str(output), f"{s3}/a.csv", "--run", first, "--json"]).output
    assert json.loads(said) == {"file": f"{s3}/a.csv"}
    assert bytes(object_store(s3).get("a.csv").bytes()).count(b"\n") == 31


def described(**attrs):
    return lambda cube: cube.assign_coords({dim: cube[dim].assign_attrs(own) for dim, own in attrs.items()})


def test_axes_are_told_by_their_attributes_in_any_order(cluster_cube, output, tmp_path):
    axes = described(a={"units": "degrees_east"}, b={"units": "degrees_north"})
    result = cluster_cube({"a": np.arange(100, 170, 10.0), "b": np.arange(5.0)}, axes)
    with rasterio.open(dclust.export(output, tmp_path / "a.tif")) as file:
        assert (file.crs, file.transform) == ("EPSG:4326", Affine(10, 0, 95, 0, -1, 4.5))
        assert_array_equal(file.read(1, masked=True).astype(int).filled(-2), result["labels"].values.T[::-1])


def test_a_section_is_not_put_on_the_map(cluster_cube, output, tmp_path):
    cluster_cube({"depth": range(4)} | SCENE, in_utm, source={"features": ["x", "band"]})
    with pytest.raises(dclust.InputError, match="lie along depth, y"):
        dclust.export(output, tmp_path / "a.tif")


@pytest.mark.parametrize("cause", ["states no", "cannot hold"])
def test_a_rotated_pole_is_never_taken_for_the_true_one(cause, cluster_cube, output, tmp_path):
    def rotated(cube):
        cube = described(rlat={"units": "degrees"}, rlon={"units": "degrees"})(cube)
        pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
        mapping = (), 0, pole | {"grid_mapping_name": "rotated_latitude_longitude"}
        return (
            cube
            if cause == "states no"
            else cube.assign_coords(pole=mapping).assign_attrs(grid_mapping="pole")
        )

    cluster_cube({"rlat": np.arange(5.0), "rlon": np.arange(7.0)}, rotated)
    with (
        pytest.warns(UserWarning, match=cause),
        rasterio.open(dclust.export(output, tmp_path / "a.tif")) as file,
    ):
        assert file.crs is None


def test_netcdf_widens_half_floats(cluster_cube, output, tmp_path):
    depths = np.arange(30, dtype=np.float16) / 7
    cluster_cube({"cell": range(30)}, lambda cube: cube.assign_coords(depth=("cell", depths)))
    with xr.open_dataset(dclust.export(output, tmp_path / "a.nc")) as found:
        assert_array_equal(found["depth"], depths)
