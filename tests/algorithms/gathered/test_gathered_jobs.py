"""The small-data algorithms as steps of a job, and on a cluster."""

import json

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import dclust
from dclust.engine.context import using

STEPS = {
    "ward": {"use": "agglomerative", "n_clusters": 3},
    "threshold": {
        "use": "agglomerative",
        "linkage": "average",
        "metric": "cosine",
        "distance_threshold": 0.5,
    },
    "dbscan": {"use": "dbscan", "eps": 4.0},
    "spectral": {"use": "spectral", "n_clusters": 3},
}


@pytest.fixture
def blobs(tmp_path):
    rows, truth = make_blobs(900, centers=20 * np.eye(3), random_state=0)
    rows[::50, 1], truth[::50] = np.nan, -2
    zarr.create_array(tmp_path / "rows.zarr", data=rows.reshape(30, 30, 3), chunks=(10, 10, 3))
    return {"store": str(tmp_path / "rows.zarr"), "features": [2]}, rows, truth


@pytest.mark.parametrize("n_landmarks", [None, 60])
@pytest.mark.parametrize("name", STEPS)
def test_a_job_runs_saves_and_labels(blobs, tmp_path, name, n_landmarks):
    source, rows, truth = blobs
    step = STEPS[name] | ({"n_landmarks": n_landmarks} if n_landmarks else {})
    dclust.run({"input": source, "step": [step], "output": {"store": str(tmp_path / "out")}})
    labels = dclust.open_result(tmp_path / "out")["labels"].to_numpy().ravel()
    assert adjusted_rand_score(truth, labels) == 1
    assert (labels[truth == -2] == -2).all()
    record = json.loads((tmp_path / "out/latest/run.json").read_text())
    assert record["steps"][0].get("approximate", False) == bool(n_landmarks)
    np.testing.assert_array_equal(
        dclust.load_model(tmp_path / "out").predict(rows[truth >= 0]), labels[truth >= 0]
    )


@pytest.mark.parametrize("n_landmarks", [None, 60])
@pytest.mark.parametrize("name", ["AgglomerativeClustering", "DBSCAN", "SpectralClustering"])
def test_a_cluster_gives_the_labels_of_threads(blobs, client, name, n_landmarks):
    model = getattr(dclust, name)(4, n_landmarks=n_landmarks, random_state=0)
    table = dclust.open_table(**blobs[0])
    on_cluster = model.fit_predict(table).compute()
    with using(client=None):
        np.testing.assert_array_equal(model.fit_predict(table).compute(scheduler="threads"), on_cluster)


@pytest.mark.parametrize(
    "model",
    [
        dclust.AgglomerativeClustering(),
        dclust.AgglomerativeClustering(linkage="average"),
        dclust.DBSCAN(),
        dclust.SpectralClustering(),
        dclust.SpectralClustering(affinity="nearest_neighbors"),
    ],
    ids=repr,
)
def test_ten_million_rows_are_refused_unread(model):
    unreadable = da.full((10**7, 32), np.nan, np.float32, chunks=(10**6, 32))
    with (
        using(memory_limit=2**36),
        dask.config.set(num_workers=2),
        pytest.raises(dclust.InputError, match=r"would need .*(memory|hours).* Set n_landmarks=2000"),
    ):
        model.fit(unreadable)
