import pickle
import threading
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr
import zarr
from obstore.exceptions import GenericError

from dclust import InputChangedError, InputError, KMeans, open_table
from dclust.data.importing.files import import_file
from dclust.data.importing.source import Options
from dclust.data.output.examples import write_example
from dclust.data.output.result_writer import ResultWriter
from dclust.data.storage.folder import folder_at
from dclust.data.storage.locations import explained, resolve, zarr_store
from dclust.engine.driver import drive
from dclust.engine.passes import reduce
from dclust.service.store.manifest import WriteOnce


def write_block(writer, outputs, block):
    writer.write(block, {name: output(block) for name, output in outputs.items()})


def into(location):
    return WriteOnce(folder_at(str(location).rpartition("/")[0]), str(location).rpartition("/")[2])


def clustered(table, location, exemplars=((8, 9), (12, -1))):
    model = KMeans(2, random_state=0).fit(table)
    outputs = {name: model.outputs(table.blocks.dtype)[name] for name in ("labels", "distances")}
    writer = pickle.loads(pickle.dumps(ResultWriter.create(into(location), table, outputs, np.arange(2))))
    drive(reduce(table.blocks, partial(write_block, writer, outputs), include_empty=True))
    writer.finish(table, np.array([3, 4]), model.cluster_centers_, np.array(exemplars))
    with warnings.catch_warnings(action="error"):
        return model, xr.open_zarr(zarr_store(location)).load()


def test_values_for_many_clusters_are_stored_in_strips(stored, scene, tmp_path, monkeypatch):
    monkeypatch.setattr("dclust.data.output.result_writer._STRIP_BYTES", 1)
    table = open_table(stored(scene), features="band")
    model, result = clustered(table, tmp_path / "r")
    assert result.distances.encoding["chunks"][-1] == 1
    np.testing.assert_array_equal(result.distances, model.transform(table))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_result_lies_on_the_grid_of_its_input(stored, scene, tmp_path, zarr_format):
    scene.coords["lat"] = (("y", "x"), np.arange(35.0).reshape(5, 7), {"units": "degrees_north"})
    model, result = clustered(
        open_table(stored(scene, zarr_format=zarr_format), features="band"), tmp_path / "r"
    )
    assert (result.labels.dims, result.labels.dtype) == (("y", "x"), np.int32)
    np.testing.assert_array_equal(result.labels, model.labels_)
    np.testing.assert_array_equal(result.distances.isnull().all("cluster"), result.labels == -2)
    for name in ("y", "x", "lat"):
        xr.testing.assert_identical(result.coords[name].variable, scene[name].variable)
    assert result.labels[result.labels.grid_mapping].crs_wkt == "EPSG:32633"
    np.testing.assert_array_equal(result.centres.sel(band="blue"), model.cluster_centers_[:, 2])
    assert result.exemplar_x_index.values.tolist() == [[1, 2], [5, -1]]
    np.testing.assert_array_equal(result.exemplar_y, [[3, 3], [3, np.nan]])


@pytest.mark.parametrize("lazy", [False, True])
def test_centres_of_maps_are_maps(stored, cube, tmp_path, lazy):
    table = open_table(cube.chunk(time=9) if lazy else stored(cube), array="heat", features=["lat", "lon"])
    _, result = clustered(table, tmp_path / "r")
    expected = cube.heat.groupby(result.labels).mean().rename(labels="cluster")
    xr.testing.assert_allclose(result.centres, expected, atol=1e-6)
    np.testing.assert_array_equal(result.exemplar_time[0], cube.time[8:10])
    assert result.exemplar_time[1, 1].isnull()


def test_cells_keep_their_names(anndata, tmp_path):
    _, result = clustered(open_table(anndata[0], array="obsm/X_pca"), tmp_path / "r")
    assert result.labels.to_series().index[-1] == "cell599"
    assert result.exemplar_ids.values.tolist() == [["cell8", "cell9"], ["cell12", ""]]


def test_every_block_is_one_written_chunk_and_every_id_is_copied(stored, tmp_path):
    rows = np.random.default_rng(0).normal(size=(80_000, 2))
    rows[:30_000] = np.nan
    names = np.char.add("row ", np.arange(len(rows)).astype(str)).astype(object)
    dataset = xr.Dataset({"data": (("cluster", "axis"), rows), "name": ("cluster", names)}).chunk(
        cluster=10_000
    )
    table = open_table(stored(dataset), ids="name")
    _, result = clustered(table, tmp_path / "r", [[79_999], [30_000]])
    assert len(list((tmp_path / "r/labels/c").iterdir())) == table.blocks.layout.n_blocks > 1
    assert result.labels.dims == ("input_cluster",)
    assert result["name"].values.tolist() == names.tolist()
    assert result.exemplar_ids.values.tolist() == [["row 79999"], ["row 30000"]]


@pytest.mark.parametrize("layout", [{"chunks": (8, 3)}, {"chunks": (4, 3), "shards": (16, 3)}])
def test_input_and_output_on_s3(s3, layout):
    rows = np.random.default_rng(0).normal(size=(50, 3))
    array = zarr.create_array(zarr_store(f"{s3}/in.zarr", read_only=False), name="rows", data=rows, **layout)
    table = open_table(f"{s3}/in.zarr")
    model, result = clustered(table, f"{s3}/out/result.zarr")
    np.testing.assert_array_equal(result.labels, KMeans(2, random_state=0).fit(rows).labels_)
    assert b"dummy" not in pickle.dumps(table)

    labels = model.predict(table)
    array.append(rows)
    table.check_unchanged()
    array[0] = 7
    for use in (table.check_unchanged, labels.compute):
        with pytest.raises(InputChangedError):
            use()


def test_a_store_on_s3_is_replaced_only_when_asked(s3):
    write_example("iris", f"{s3}/a.zarr")
    with pytest.raises(InputError, match="--force"):
        write_example("blobs", f"{s3}/a.zarr", rows=30)
    write_example("blobs", f"{s3}/a.zarr", rows=30, force=True)
    assert dict(xr.open_zarr(zarr_store(f"{s3}/a.zarr"), consolidated=False).coords) == {}
    assert open_table(f"{s3}/a.zarr").shape == (30, 16)


def test_a_wrong_url_gets_a_message_without_secrets(s3):
    for url in (f"{s3}/nothing.zarr", f"{s3}-other/a.zarr"):
        with pytest.raises(InputError, match=url):
            open_table(url)
    with pytest.raises(InputError, match="environment") as refused:
        open_table(s3.replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2/more@bucket/a.zarr",
        "s3://key:hunter2#@bucket/a.zarr",
        "s3://hunter2@bucket/a.zarr",
        "simplecache::s3://key:hunter2@bucket/a.zarr",
        "abfs://container:hunter2@account/a.zarr",
        "az://container/a.zarr?sig=hunter2",
    ],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(url, tmp_path):
    for use in (resolve, partial(import_file, location=tmp_path / "new", options=Options())):
        with pytest.raises(InputError) as refused:
            use(url)
        assert "hunter2" not in str(refused.value)


def test_a_port_a_container_or_an_at_sign_in_a_path_is_no_secret():
    for url in ("http://127.0.0.1:80/me@home/a", "abfss://container@account/a", "s3://bucket/12:00/me@home"):
        assert resolve(url) == url


def test_a_failed_request_is_quoted_without_its_credentials():
    with pytest.raises(OSError, match=r"GET http://127\.0\.0\.1/a in 1s$"), explained("az://container/a"):
        raise GenericError("GET http://me:hunter2@127.0.0.1/a?sig=hunter2 in 1s")


def test_a_store_on_a_web_server_is_read_without_a_listing(stored, scene, tmp_path, rows_of, monkeypatch):
    path = stored(scene)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            rows = rows_of(open_table(f"http://127.0.0.1:{server.server_port}/{path.name}", features="band"))
        finally:
            server.shutdown()
    np.testing.assert_array_equal(rows, rows_of(open_table(path, features="band")))


def test_a_small_part_of_a_large_array_on_s3_needs_no_full_listing(s3, rows_of, monkeypatch):
    rows = np.arange(1.0, 21).reshape(10, 2)
    zarr.create_array(zarr_store(s3, read_only=False), name="rows", data=rows, chunks=(2, 2))
    listed = open_table(s3, iselect={"0": [9]})
    monkeypatch.setattr("dclust.data.storage.objects._LISTED_PER_REQUEST", 0)
    asked = open_table(s3, iselect={"0": [9]})
    assert asked.fingerprint() == listed.fingerprint()
    np.testing.assert_array_equal(rows_of(asked), rows[9:])
