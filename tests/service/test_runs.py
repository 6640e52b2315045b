import json
import time

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.datasets import load_digits

import dclust
from dclust.engine import layout
from dclust.service.monitor.display import Display
from dclust.service.workers.checks import check_storage
from dclust.service.workers.connecting import local_cluster

KMEANS = {"use": "kmeans", "n_clusters": 3}


def test_a_cube_gives_a_map_with_centres_in_its_own_units(blobs, job, output, tmp_path):
    values = (blobs(400, 500, 300)[0] * [1, 10, 100, 1000]).T.reshape(4, 30, 40)
    values[:, 0] = np.nan
    cube = xr.DataArray(values, {"band": list("abcd"), "y": np.arange(30.0), "x": np.arange(40.0)})
    cube.to_dataset(name="data").chunk(y=10).to_zarr(tmp_path / "in.zarr", consolidated=False)
    arrays = ["labels", "embedding", "distance", "distances"]
    steps = "standardize", {"use": "pca", "n_components": 2}, KMEANS
    run = dclust.run(job(*steps, source={"features": ["band"]}, results={"arrays": arrays, "exemplars": 3}))

    result = xr.open_zarr(output / "latest/result.zarr").load()
    labels = result["labels"]
    assert labels.dims == ("y", "x")
    assert (labels[0] == -2).all()
    assert sorted(result["size"].values) == [300, 360, 500]
    assert run.cluster_sizes == {str(c): int((labels == c).sum()) for c in range(3)}
    distances = cdist(
        result["embedding"].values[1:].reshape(-1, 2), dclust.load_model(output).steps[-1].cluster_centers_
    )
    assert_allclose(result["distances"].values[1:].reshape(-1, 3), distances, atol=1e-6)
    assert_allclose(result["distance"].values[1:].ravel(), distances.min(axis=1), atol=1e-6)
    for cluster in range(3):
        assert_allclose(
            result["centres"].sel(cluster=cluster), cube.where(labels == cluster).mean(["y", "x"])
        )
        nearest = np.argsort(result["distance"].where(labels == cluster).values.ravel(), kind="stable")[:3]
        assert_array_equal(result["exemplars"].sel(cluster=cluster), nearest)

    record = json.loads((output / "latest/run.json").read_text())
    assert (output / "latest").is_symlink()
    assert (
        record.items()
        >= {"format_version": 2, "status": "succeeded", "n_rows": 1200, "n_missing_rows": 40}.items()
    )
    assert [step["use"] for step in record["steps"]] == ["standardize", "pca", "kmeans"]
    assert record["steps"][2].keys() >= {"seconds", "n_iter", "converged"}
    assert record["job"]["step"][2]["random_state"] == 0
    assert dclust.run(record["job"]).cluster_sizes == run.cluster_sizes


def test_exemplars_merge_over_blocks_and_ties_go_to_the_earliest_row(write_store, job, output):
    rows = np.random.default_rng(0).integers(0, 6, (70_000, 2)).astype(np.float32)
    rows[-2:] = 1000
    write_store(rows, chunk_rows=5000)
    dclust.run(job(results={"arrays": ["labels", "distance"], "exemplars": 4}))
    result = dclust.open_result(output).load()
    for cluster, found in enumerate(result["exemplars"].values):
        members = np.flatnonzero(result["labels"] == cluster)
        nearest = members[np.argsort(result["distance"].values[members], kind="stable")[:4]]
        assert found.tolist() == [*nearest, -1, -1][:4]


def test_weights_shape_the_centres_but_not_the_sizes(blobs, write_store, job, output):
    rows, weights = blobs(50, 50, 50)[0], np.random.default_rng(0).random(150)
    write_store(rows, weights=weights)
    dclust.run(job(source={"weights": "weights"}))
    result = dclust.open_result(output)
    first = result.sel(cluster=int(result["labels"][0]))
    assert first["size"] == 50
    assert_allclose(first["centres"], np.average(rows[:50], axis=0, weights=weights[:50]), atol=1e-9)


def test_metrics_and_silhouettes_are_those_of_the_space_that_was_clustered(write_store, job, output):
    rows, truth = load_digits(return_X_y=True)
    write_store(rows, truth=truth)
    names = ["calinski_harabasz", "davies_bouldin", "adjusted_rand"]
    run = dclust.run(
        job(
            {"use": "pca", "n_components": 10},
            {"use": "gmm", "n_components": 10},
            source={"truth": "truth"},
            evaluate={"metrics": names},
            compare=[{"use": "kmeans", "n_clusters": 8}],
            results={"arrays": ["labels", "embedding", "silhouette", "probabilities", "log_density"]},
        )
    )
    result = dclust.open_result(output).load()
    space = result["embedding"].values
    rival = dclust.KMeans(8, random_state=0).fit(space).labels_
    for row, labels in zip(run.comparison, [result["labels"].values, rival], strict=True):
        for name, value in row["metrics"].items():
            oracle = getattr(metrics, f"{name}_score")(truth if name == "adjusted_rand" else space, labels)
            assert value == pytest.approx(oracle, rel=1e-6)
    assert [(row["use"], row["n_clusters"]) for row in run.comparison] == [("gmm", 10), ("kmeans", 8)]
    assert list(run.metrics) == [*names, "silhouette"]
    assert_allclose(result["silhouette"], metrics.silhouette_samples(space, result["labels"]), atol=1e-6)
    assert_array_equal(result["probabilities"].argmax("cluster"), result["labels"])
    assert_allclose(result["log_density"], dclust.load_model(output).steps[-1].score_samples(space))


@pytest.mark.parametrize(
    ("use", "key", "by"),
    [("kmeans", "n_clusters", "gap"), ("kmeans", "n_clusters", "elbow"), ("gmm", "n_components", "bic")],
)
def test_a_range_chooses_k_and_keeps_the_curve(use, key, by, blobs, write_store, job):
    write_store(blobs(200, 200, 200)[0])
    run = dclust.run(job({"use": use, key: {"min": 2, "max": 6, "by": by}}))
    assert run.n_clusters == run.steps[0]["choice"]["best_k"] == 3
    assert [row["k"] for row in run.steps[0]["choice"]["curve"]] == [2, 3, 4, 5, 6]
    assert run.job["step"][0][key] == {"min": 2, "max": 6, "step": 1, "by": by}


def test_a_run_that_fails_require_is_kept_but_not_published(blobs, write_store, job, output):
    write_store(blobs(50, 50, 50)[0])
    good = dclust.run(job(evaluate={"require": {"silhouette": {"min": 0.5}, "cluster_sizes": {"min": 50}}}))
    with pytest.warns(dclust.DclustWarning, match="rejected"):
        bad = dclust.run(job(evaluate={"require": {"silhouette": {"min": 0.99}, "n_rows": {"max": 100}}}))
    assert (good.status, bad.status, len(bad.unmet)) == ("succeeded", "rejected", 2)
    assert (output / "latest").resolve().name == good.run_id
    assert dclust.open_result(output, bad.run_id)["labels"].shape == (150,)


def test_an_undefined_metric_warns_and_fails_its_requirement(blobs, write_store, job):
    write_store(blobs(50)[0])
    with pytest.warns(dclust.DclustWarning):
        run = dclust.run(job(KMEANS | {"n_clusters": 1}, evaluate={"require": {"silhouette": {"min": 0}}}))
    assert run.unmet == ["silhouette is undefined for this run"]
    assert "at least 2 clusters" in run.warnings[0]


@pytest.mark.filterwarnings("ignore")
def test_warnings_reach_the_record_whatever_the_filters(write_store, job, output):
    rows = np.tile(np.eye(4)[:3], (10, 1))
    rows[:, 3] = np.nan
    write_store(rows)
    run = dclust.run(job(KMEANS | {"n_clusters": 4}))
    assert (run.n_clusters, run.n_features, len(run.warnings)) == (3, 3, 2)
    assert np.isnan(dclust.open_result(output)["centres"][:, 3]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"evaluate": {"metrics": ["silhouette_score"]}}, "Did you mean 'silhouette'"),
        ({"evaluate": {"metrics": ["v_measure"]}}, "needs known labels"),
        ({"evaluate": {"require": {"changed_share": {"max": 1}}}}, r"\[nightly\]"),
        ({"results": {"arrays": ["probabilities"]}}, "needs a mixture"),
        ({"step": [{"use": "pca"}], "results": {"arrays": ["labels"]}}, "needs clusters"),
        ({"step": [KMEANS | {"n_clusters": 200}]}, r"step.0 \(kmeans\).*200"),
        ({"step": [{"use": "pca", "n_components": 2}, KMEANS | {"init": np.eye(4)[:3]}]}, "init has shape"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_anything_is_written(
    keys, message, blobs, write_store, job, output
):
    write_store(blobs(100)[0])
    with pytest.raises(dclust.InputError, match=message):
        dclust.run(job(**keys))
    assert not output.exists()


def test_what_is_not_an_output_is_left_alone(blobs, write_store, job, output):
    store, other = write_store(blobs(100)[0]), write_store(blobs(5)[0], "other.zarr")
    (output / "latest").mkdir(parents=True)
    for place, message in [
        (f"{store}/out", "lies in the input"),
        (other, "is a Zarr store"),
        (output, "Move it away"),
    ]:
        with pytest.raises(dclust.InputError, match=message):
            dclust.run(job(results={"store": place}))


def test_a_chunk_too_large_for_memory_is_refused(tmp_path, job):
    import zarr

    zarr.create_array(
        tmp_path / "in.zarr",
        name="data",
        shape=(10**7, 32),
        chunks=(10**7, 32),
        dtype="f4",
        fill_value=np.nan,
    )
    with pytest.raises(dclust.InputError, match="smaller chunks"):
        dclust.run(job(), memory_limit="1GB")


def test_an_open_result_stays_with_its_run(blobs, write_store, job, output):
    write_store(blobs(50, 50, 50)[0])
    dclust.run(job())
    first = dclust.open_result(output)
    dclust.run(job(KMEANS | {"n_clusters": 2}))
    assert (first["labels"].max(), dclust.open_result(output)["labels"].max()) == (2, 1)


def test_a_damaged_or_changing_input_leaves_latest_alone(blobs, write_store, job, output, tmp_path):
    rows = blobs(100, 100, 100)[0]
    write_store(rows)
    good = dclust.run(job())

    class Rewriting(Display):
        def log(self, line):
            if line == "write":
                write_store(rows + 1)

    with pytest.raises(dclust.InputChangedError):
        dclust.run(job(), display=Rewriting())
    (tmp_path / "in.zarr/data/c/1/0").write_bytes(b"")
    with pytest.raises(dclust.InputError, match="data/c/1/0"):
        dclust.run(job())
    assert [run.status for run in dclust.runs(output)] == ["succeeded", "failed", "failed"]
    assert (output / "latest").resolve().name == good.run_id


def test_labels_are_the_same_on_threads_and_on_a_cluster(write_store, job, output, cluster, monkeypatch):
    from distributed import Client

    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**13)  # the last pass then has several parts
    write_store(np.random.default_rng(0).normal(size=(18_000, 6)).astype(np.float32), chunk_rows=250)
    wanted = job(
        "standardize", "pca", KMEANS, evaluate={"metrics": ["davies_bouldin"]}, results={"exemplars": 2}
    )
    here = dclust.run(wanted)
    with Client(cluster, set_as_default=False) as client:
        there = dclust.run(wanted, client=client)
        deadline = time.monotonic() + 30
        while cluster.scheduler.tasks:  # nothing stays behind for the next job
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert here.metrics == there.metrics
    xr.testing.assert_identical(dclust.open_result(here.path), dclust.open_result(there.path))
    assert dclust.open_result(output)["labels"].data.numblocks == (72,)


def test_rows_without_a_logarithm_are_counted_apart_from_missing_ones(blobs, write_store, job, output):
    rows = blobs(100, 100, 100)[0] + 10
    rows[:7, 1], rows[50] = 0, np.nan
    write_store(rows)
    with pytest.warns(dclust.DclustWarning):
        run = dclust.run(job("log", "minmax", "pca", {"use": "gmm", "n_components": 3}))
    assert run.n_missing_rows == 8
    assert [warning.partition(",")[0] for warning in run.warnings] == [
        "7 rows have a value with no logarithm"
    ]
    assert_array_equal(np.flatnonzero(dclust.open_result(output)["labels"] == -2), [*range(7), 50])


def test_workers_that_differ_or_cannot_reach_the_storage_are_refused(
    blobs, write_store, job, client, monkeypatch, output
):
    store = write_store(blobs(50, 50, 50)[0])
    with pytest.raises(dclust.ClusterError, match="does not see"):
        check_storage(client, store, str(output), "20270102T031500-482913")
    with pytest.raises(dclust.ClusterError, match="cannot read the input"):
        check_storage(client, f"{store}.absent", str(output), "20270102T031500-482913")
    monkeypatch.setattr(dclust, "__version__", "9.9")
    with pytest.raises(dclust.ClusterError, match=r"has dclust 0.*this process has dclust 9\.9"):
        dclust.run(job())


def test_a_local_cluster_keeps_no_message_and_no_timing_of_finished_jobs(blobs, write_store, job):
    write_store(blobs(200, 200, 200)[0])
    with local_cluster(1, None) as client:
        dclust.run(job(), client=client)
        streams = [client.scheduler_comm, *client.cluster.scheduler.stream_comms.values()]
        assert not any(stream.recent_message_log for stream in streams)
        assert "spans" not in client.cluster.scheduler.extensions
