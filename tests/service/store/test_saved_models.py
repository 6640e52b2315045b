import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dclust
from dclust.algorithms.base import Clusterer
from dclust.algorithms.parameters import parameter_types
from dclust.algorithms.registry import ALGORITHMS
from dclust.engine.merging import Span
from dclust.service.store.codec import NotStorableError, decode, encode


def round_trip(value, whole=False):
    tree, arrays = encode(value, whole=whole)
    return decode(json.loads(json.dumps(tree, allow_nan=False)), arrays.__getitem__)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, float("-inf"), "text", (1, [2]), {3: "a", "array": 4}],
        Span(4, 2),
        np.float32(0.1),
        np.int64(7),
        np.array(3.5),
        np.array(["a", "bc"]),
        np.array(["a", None], object),
        np.empty((0, 3), np.float32),
        np.array([[np.nan, 1]], np.float32),
    ],
    ids=repr,
)
def test_values_come_back_with_their_types(value):
    assert repr(round_trip(value, whole=True)) == repr(value)


@pytest.mark.parametrize("value", [len, object(), {1}, np.random.RandomState(0)], ids=type)
def test_foreign_objects_are_not_stored(value):
    with pytest.raises(NotStorableError):
        encode(value)


@pytest.mark.parametrize(
    "path",
    [
        "decimal.Decimal",
        "dclust.data.storage.folder.Path",
        "dclust.service.runner.run",
        "dclust.__main__.main",
        "dclust.engine.no.No",
    ],
)
@pytest.mark.parametrize("key", ["class", "tag", "path"])
def test_only_dclusts_own_records_are_made(key, path):
    with pytest.raises(dclust.InputError, match="not one of dclust's records"):
        decode({key: path, "fields": {}}, None)


@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
@pytest.mark.parametrize("use", ALGORITHMS)
def test_every_step_runs_and_its_saved_model_gives_the_stored_result(use, blobs, write_store, job, output):
    if use == "tsne" and not find_spec("openTSNE"):
        pytest.skip("needs the tsne extra")
    rows = blobs(60, 50, 40)[0] + 10
    rows[7] = np.nan
    store, kind = write_store(rows), getattr(dclust, ALGORITHMS[use])
    wishes = {"n_clusters": 3, "eps": 2.5} | ({"n_components": 3} if use == "gmm" else {})
    step = {"use": use} | {key: value for key, value in wishes.items() if key in parameter_types(kind)}
    clusters = issubclass(kind, Clusterer)
    results = {"arrays": ["labels", "distance", "distances"], "exemplars": 2} if clusters else {}
    run = dclust.run(job(step, results=results))

    model, result, table = dclust.load_model(output), dclust.open_result(output), dclust.open_table(store)
    assert (run.status, run.n_missing_rows, run.steps[0]["use"]) == ("succeeded", 1, use)
    if clusters:
        np.testing.assert_array_equal(model.predict(table), result["labels"])
    elif use == "tsne":  # new rows are placed among their neighbours
        assert model.transform(table).shape == result["embedding"].shape
    else:
        assert_allclose(model.transform(table), result["embedding"], atol=1e-6)


def test_a_label_only_job_repeats_the_labels_and_counts_outliers(blobs, write_store, job, output, tmp_path):
    write_store(blobs(2000, 2000, 2000)[0])
    trained = dclust.run(
        job("standardize", {"use": "kmeans", "n_clusters": 3}, results={"arrays": ["labels", "distance"]})
    )
    labelling = job(model=trained.path, results={"store": str(tmp_path / "again")})
    same = dclust.run(labelling)
    assert_array_equal(dclust.open_result(same.path)["labels"], dclust.open_result(output)["labels"])
    assert same.outlier_share == pytest.approx(0.01, abs=3e-4)
    assert (same.model_run, same.cluster_sizes, same.warnings) == (trained.run_id, trained.cluster_sizes, [])

    write_store(blobs(100, 100, 100)[0] * 1000)
    with pytest.warns(dclust.DclustWarning, match="other units"):
        assert dclust.run(labelling).outlier_share > 0.99
    write_store(blobs(100)[0][:, :3])
    with pytest.raises(dclust.InputError, match="3 features, but the model needs 4"):
        dclust.run(labelling)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-140, 1e150])
def test_outliers_and_exemplars_do_not_depend_on_the_units(scale, blobs, write_store, job, tmp_path):
    found = []
    for factor in (1, scale):
        write_store(blobs(300, 300, 300)[0].astype(float) * factor)
        trained = dclust.run(job(results={"exemplars": 3}))
        labelled = dclust.run(job(model=trained.path, results={"store": str(tmp_path / "again")}))
        assert labelled.outlier_share == pytest.approx(0.01, abs=2e-3)
        found.append(dclust.open_result(trained.path)["exemplars"].values)
    assert_array_equal(*found)


def test_features_are_matched_by_name(blobs, job, output):
    frame = pd.DataFrame(blobs(50, 50, 50)[0], columns=list("abcd"))
    table = dclust.open_table(xr.DataArray(frame, dims=("row", "band")), features=["band"])
    dclust.run(job(), table=table)
    model, labels = dclust.load_model(output), dclust.open_result(output)["labels"]
    assert_array_equal(model.predict(frame[list("dcba")]), labels)
    with pytest.raises(dclust.InputError, match="Absent"):
        model.predict(frame.rename(columns={"a": "z"}))


def test_a_model_that_has_lost_a_chunk_is_refused(blobs, write_store, job, output):
    write_store(blobs(50, 50, 50)[0])
    dclust.run(job())
    next((output / "latest/model.zarr").glob("*cluster_centers_/c/0/0")).unlink()
    with pytest.raises(dclust.InputError, match="not as it was written"):
        dclust.load_model(output)


def test_format_one_still_opens(output):
    """Format 1 named classes by their modules, which have moved since."""

    def array(items, *shape):
        return {"items": items, "shape": shape, "dtype": "<f8"}

    scaler = {
        "class": "dclust.algorithms.standard_scaler.StandardScaler",
        "fields": {"with_mean": True},
        "fitted": {"n_features_in_": 1, "mean_": array([10], 1), "scale_": array([2], 1)},
    }
    kmeans = {
        "class": "dclust.algorithms.kmeans.KMeans",
        "fields": {"n_clusters": 2},
        "fitted": {"n_features_in_": 1, "n_clusters_": 2, "cluster_centers_": array([-1, 1], 2, 1)},
    }
    ids = {"items": [5, 2], "shape": [2], "dtype": "<i4"}
    fields = {"run_id": "r", "steps": [scaler, kmeans], "n_features": 1, "cluster_ids": ids}
    model = {"class": "dclust.service.model.Model", "fields": fields}
    folder = output / "runs/20270102T030405-000000"
    zarr.create_group(
        folder / "model.zarr", attributes={"format_version": 1, "model": model, "checksums": {}}
    )
    (folder / "run.json").write_text('{"format_version": 1, "status": "succeeded", "job": {}}')
    assert dclust.load_model(folder).predict([[9.0], [11.0]]).tolist() == [5, 2]
