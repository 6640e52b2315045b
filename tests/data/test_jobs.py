"""From stores as people have them to finished runs: the example jobs, `inspect`, and the manual."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from typer.testing import CliRunner

import dclust
from dclust.cli import app
from dclust.data.output.result_writer import ResultWriter
from dclust.data.storage.locations import zarr_store

ROOT = Path(__file__).parents[2]
ROWS = np.random.default_rng(0).normal(5, 1, (200, 3))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def job(store, output, **keys):
    steps = [{"use": "kmeans", "n_clusters": 2}]
    return {"input": {"store": str(store), **keys}, "step": steps, "output": {"store": str(output)}}


@pytest.fixture
def run_example(tmp_path):
    """Runs a file of jobs/ as it is, with a store moved to where it looks for one."""

    def run(name, store):
        (tmp_path / "jobs").mkdir()
        path = Path(shutil.copy(ROOT / f"jobs/{name}.toml", tmp_path / "jobs"))
        store.rename(path.with_name(tomllib.loads(path.read_text())["input"]["store"]))
        return dclust.run(path), dclust.open_result(tmp_path / "out" / name).load()

    return run


def test_the_raster_example(run_example, stored, scene):
    values = scene.reflectance.values
    values[:, 1:-1, 1:-1] += np.arange(15, dtype=np.int16).reshape(3, 5)
    run, result = run_example("land_cover", stored(scene, zarr_format=2))
    assert (run.n_missing_rows, run.n_clusters) == (20, 8)
    np.testing.assert_array_equal(result.labels == -2, values[0] == -9999)
    assert result.labels[result.labels.grid_mapping].crs_wkt == "EPSG:32633"
    np.testing.assert_allclose(result.centres[0], values[:, result.labels == 0].mean(axis=1), rtol=1e-6)


def test_the_climate_example(run_example, stored, cube):
    _, result = run_example("climate", stored(cube.rename(heat="temperature", rain="precipitation")))
    chosen = cube.isel(time=slice(10, None), lat=slice(1, None))
    xr.testing.assert_equal(result.labels == -2, chosen.cloud > 0.8)
    expected = chosen.heat.where(result.labels == 3).weighted(chosen.area).mean()
    np.testing.assert_allclose(result.centres.sel(cluster=3, feature="temperature"), expected, rtol=1e-5)


def test_the_embeddings_example(run_example, tmp_path):
    rng = np.random.default_rng(0)
    topics = np.arange(400) % 20
    vectors = (np.eye(48)[topics] + rng.normal(0, 0.02, (400, 48))) * rng.uniform(0.1, 10, (400, 1))
    documents = pd.DataFrame({"id": 1000 + np.arange(400), "embedding": list(vectors.astype(np.float32))})
    documents.to_parquet(tmp_path / "documents.parquet")
    CliRunner().invoke(app, ["import", str(tmp_path / "documents.parquet"), str(tmp_path / "made.zarr")])
    _, result = run_example("topics", tmp_path / "made.zarr")
    assert dclust.metrics.adjusted_rand_score(topics, result.labels) == 1
    for cluster in range(20):
        nearest = result.distance.where(result.labels == cluster, drop=True)
        assert result.exemplar_ids[cluster, 0] == nearest["id"][int(nearest.values.argmin())]


def test_the_anndata_example(run_example, anndata):
    run, result = run_example("anndata", anndata[0])
    assert run.metrics["adjusted_rand"] == 1
    assert result.labels.to_series()["cell3"] == result.labels[0]


def test_the_manual_finds_weather_regimes(tmp_path, monkeypatch, stored):
    rng = np.random.default_rng(0)
    days, regimes = xr.date_range("2000-01-01", periods=120), np.arange(120) % 4
    maps = rng.normal(0, 50, (4, 5, 6))
    height = 5000 + 300 * days.month.values[:, None, None] + maps[regimes] + rng.normal(size=(120, 5, 6))
    coords = {"time": days, "lat": np.linspace(90, 30, 5, dtype=np.float32), "lon": np.arange(6.0)}
    dataset = xr.Dataset({"z500": (list(coords), height, {"units": "m"})}, coords)
    dataset.lat.attrs["units"] = "degrees_north"
    stored(dataset.chunk(time=50)).rename(tmp_path / "reanalysis.zarr")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(import numpy.*?)```", (ROOT / "docs/inputs.md").read_text(), re.S)[1], names)
    assert dclust.metrics.adjusted_rand_score(regimes, names["regime"]) == 1
    weights = np.sqrt(np.cos(np.deg2rad(coords["lat"].astype(float))))[:, None]
    np.testing.assert_allclose(names["centres"], names["patterns"] * weights, atol=1e-4)
    assert (names["weighted"].units, names["patterns"].units) == ("m", "m")

    settings = {"step": [{"use": "kmeans", "n_clusters": 4}], "output": {"store": "out"}}
    dclust.run(settings, table=names["table"])
    assert dclust.open_result("out").centres.dims == ("cluster", "lat", "lon")


@pytest.fixture
def inspected(tmp_path):
    """Runs what `inspect` prints, and gives the job."""

    def run(store):
        text = command("inspect", store)
        (tmp_path / "job.toml").write_text(text)
        assert dclust.run(tmp_path / "job.toml").status == "succeeded"
        assert json.loads(command("inspect", store, "--json"))["job"] == tomllib.loads(text)
        return tomllib.loads(text)

    return run


def test_inspect_suggests_bands_or_variables(inspected, stored, scene, cube):
    scene.reflectance[:, 1:-1, 1:-1] += np.arange(15, dtype=np.int16).reshape(3, 5)
    assert inspected(stored(scene))["input"]["features"] == ["band"]
    cube["cloud"] = cube.cloud.where(cube.cloud > 0.9)
    cube["qa_flags"] = cube.heat > 0
    assert inspected(stored(cube))["input"]["array"] == ["heat", "rain"]


def test_inspect_takes_principal_components_unscaled_and_else_the_counts(inspected, anndata):
    suggested = inspected(anndata[0])
    assert (suggested["input"]["array"], [step["use"] for step in suggested["step"]]) == (
        "obsm/X_pca",
        ["kmeans"],
    )
    shutil.rmtree(anndata[0] / "obsm")
    assert inspected(anndata[0])["input"]["array"] == "X"


def test_inspect_knows_ome_images_and_absent_chunks(inspected, tmp_path):
    image = {"axes": [{"name": name} for name in "cyx"], "datasets": [{"path": "0"}, {"path": "1"}]}
    attributes = {"multiscales": [image], "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}}
    root = zarr.create_group(tmp_path / "image.zarr", attributes={"ome": attributes})
    values = np.random.default_rng(0).integers(1, 999, (2, 8, 8)) * (np.arange(8) > 1)
    root.create_array("0", data=values, chunks=(1, 2, 2), shards=(1, 8, 8))
    root.create_array("1", data=values[:, ::2, ::2])
    keys = inspected(tmp_path / "image.zarr")["input"]
    assert (keys["array"], keys["features"], keys["absent_chunks"]) == ("0", ["c"], "fill")
    assert dclust.open_table(**keys).feature_names == ("DAPI", "GFP")


def test_names_in_a_store_stay_text_in_the_job(inspected, stored):
    name, attrs = 'a "b"\n[[step]]\x7f', {"long_name": "x\nseed = 1"}
    suggested = inspected(stored(xr.Dataset({name: (("site", 'odd"'), ROWS, attrs)})))
    assert (suggested["input"]["array"], set(suggested)) == (name, {"input", "step", "output"})


def test_a_csv_file_goes_from_import_to_a_scored_run(inspected, tmp_path):
    (tmp_path / "t.csv").write_text("a,b,kind,note\n" + "".join(f"{a},{b},k{a > 5},-\n" for a, b, _ in ROWS))
    said = command("import", tmp_path / "t.csv", tmp_path / "t.zarr", "--truth", "kind")
    assert "Took: 'a', 'b'." in said
    assert "Left 'note'" in said
    assert inspected(tmp_path / "t.zarr")["input"]["truth"] == "truth"


def test_rows_whose_class_is_blank_are_left_out_of_the_score(tmp_path):
    (tmp_path / "t.csv").write_text("a,kind\n0,x\n1,x\n2,\n100,y\n101,y\n102,\n")
    command("import", tmp_path / "t.csv", tmp_path / "t.zarr", "--truth", "kind")
    dclust.run(
        {
            "input": {"store": str(tmp_path / "t.zarr"), "truth": "truth"},
            "step": [{"use": "kmeans", "n_clusters": 2}],
            "evaluate": {"metrics": ["adjusted_rand"]},
            "output": {"store": str(tmp_path / "out")},
        }
    )
    assert json.loads((tmp_path / "out/latest/run.json").read_text())["metrics"]["adjusted_rand"] == 1


def test_a_damaged_chunk_leaves_the_latest_run_in_place(stored, tmp_path):
    path = stored(ROWS, chunks=(50, 3))
    good = dclust.run(job(path, tmp_path / "out"))
    (path / "c/3/0").write_bytes(b"")
    with pytest.raises(dclust.InputError, match="c/3/0"):
        dclust.run(job(path, tmp_path / "out"))
    assert dclust.load_model(tmp_path / "out").run_id == good.run_id


@pytest.mark.parametrize("appends", [True, False])
def test_a_writer_during_the_run(stored, tmp_path, monkeypatch, appends):
    path, finish = stored(ROWS, chunks=(60, 3)), ResultWriter.finish

    def write_then_finish(*arguments):
        zarr.open_array(path).append(ROWS) if appends else zarr.open_array(path).set_basic_selection(0, 1)
        finish(*arguments)

    monkeypatch.setattr(ResultWriter, "finish", write_then_finish)
    if appends:
        assert dclust.run(job(path, tmp_path / "out")).n_rows == 200
    else:
        with pytest.raises(dclust.InputChangedError):
            dclust.run(job(path, tmp_path / "out"))
    assert (tmp_path / "out/latest").exists() == appends


def test_a_dropped_feature_is_in_the_warnings_of_the_run(stored, cube, tmp_path):
    cube["rain"][:] = np.nan
    with pytest.warns(dclust.DclustWarning):
        run = dclust.run(job(stored(cube), tmp_path / "out", array=["heat", "rain"]))
    assert run.n_features == 1
    assert any("rain" in warning for warning in run.warnings)


def test_plan_refuses_a_chunk_too_large_for_the_memory_limit(tmp_path):
    zarr.create_array(
        tmp_path / "a.zarr", shape=(2**24, 32), chunks=(2**24, 32), dtype="f4", fill_value=np.nan
    )
    (tmp_path / "job.toml").write_text(command("inspect", tmp_path / "a.zarr"))
    with pytest.raises(dclust.InputError, match="smaller chunks"):
        command("plan", tmp_path / "job.toml", "--memory-limit", "1GB")


def test_a_saved_model_warns_of_other_units(stored, tmp_path):
    dclust.run(job(stored(ROWS), tmp_path / "out"))
    labelling = job(stored(ROWS + 273), tmp_path / "new") | {"step": [], "model": str(tmp_path / "out")}
    with pytest.warns(dclust.DclustWarning):
        run = dclust.run(labelling)
    assert run.outlier_share == 1


def test_workers_read_and_write_s3_with_their_own_credentials(s3):
    zarr.create_array(zarr_store(f"{s3}/a.zarr", read_only=False), data=ROWS, chunks=(50, 3))
    run = dclust.run(job(f"{s3}/a.zarr", f"{s3}/out"), workers=1)
    expected = dclust.load_model(f"{s3}/out").predict(ROWS)
    np.testing.assert_array_equal(dclust.open_result(f"{s3}/out").labels, expected)
    assert "dummy" not in repr(run)
