from collections import Counter

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from sklearn.base import clone

import dclust
from dclust.algorithms.kmeans.kmeans import _LARGE
from dclust.data.storage import objects
from dclust.engine import layout
from dclust.engine.driver import drive
from dclust.service.job.loading import load_job
from dclust.service.pipeline.plan import make_plan

METRICS = {"metrics": ["silhouette", "calinski_harabasz", "davies_bouldin"]}


@pytest.fixture
def reads(monkeypatch):
    """Of each key of a store. Blocks are small, and the silhouette is sampled, as on large input."""
    counts, read = Counter(), objects.Disk.read
    monkeypatch.setattr(
        objects.Disk, "read", lambda self, key, *cut: counts.update([key]) or read(self, key, *cut)
    )
    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**20)
    monkeypatch.setattr("dclust.metrics.silhouette_pairs.MINUTE_OF_WORK", 1e9)
    return counts


def test_a_store_that_fits_is_read_once_and_planning_reads_none(blobs, write_store, job, reads):
    write_store(blobs(50_000, 50_000, 50_000)[0], chunk_rows=20_000)
    wanted = job("standardize", "pca", {"use": "kmeans", "n_clusters": 3}, evaluate=METRICS)
    assert make_plan(load_job(wanted)).budget.store_reads == 1
    assert not [key for key in reads if "/c/" in key]
    dclust.run(wanted)
    assert reads["data/c/1/0"] == 1


@pytest.mark.parametrize(("missing_share", "metric"), [(0, "euclidean"), (0.55, "euclidean"), (0, "cosine")])
def test_kmeans_reads_at_most_eight_times_and_fits_as_it_does_in_python(
    missing_share, metric, write_store, job, output, reads, monkeypatch
):
    monkeypatch.setattr("dclust.engine.memory._KEPT_SHARE", 0)
    monkeypatch.setattr(
        "dclust.engine.sampling.MAX_SAMPLE_BYTES", 40 * 2000 * 64
    )  # a sample that just suffices
    monkeypatch.setattr(
        "dclust.algorithms.kmeans.kmeans._LARGE", _LARGE._replace(gain=1e-12)
    )  # the most iterations
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400_000, 9)).astype(np.float32)
    rows[rng.random(len(rows)) < missing_share] = np.nan
    transforms = ["standardize", {"use": "pca", "n_components": 8}]
    if metric == "cosine":
        rows, transforms = rows[:, :8], []
        rows[:30_000] = 0  # a whole block without a direction
    write_store(rows, chunk_rows=20_000)
    wanted = job(*transforms, {"use": "kmeans", "n_clusters": 40, "metric": metric}, evaluate=METRICS)
    assert make_plan(load_job(wanted)).budget.store_reads == 8
    run = dclust.run(wanted)
    assert (run.steps[-1]["n_iter"], reads["data/c/1/0"]) == (4, 8)

    model = dclust.load_model(output)
    table = dclust.open_table(wanted["input"]["store"], array="data")
    alone = dclust.KMeans(40, metric=metric, random_state=0)
    drive(alone.fitting(model.prepared(table.blocks)))
    assert_array_equal(model.clusterer.cluster_centers_, alone.cluster_centers_)
    assert run.steps[-1]["inertia"] == model.clusterer.inertia_ == pytest.approx(alone.inertia_, rel=1e-12)


def test_ids_are_read_only_to_be_copied(blobs, write_store, job, reads, monkeypatch):
    monkeypatch.setattr("dclust.engine.memory._KEPT_SHARE", 0)
    rows = blobs(20_000, 20_000, 20_000)[0]
    ids = np.char.add("document ", np.arange(len(rows)).astype(str))
    write_store(rows, chunk_rows=20_000)
    wanted = job()
    zarr.create_array(wanted["input"]["store"], name="ids", shape=ids.shape, dtype=str, chunks=(20_000,))[
        :
    ] = ids
    wanted["input"]["ids"] = "ids"
    dclust.run(wanted)
    assert reads["ids/c/1"] == 1
    assert_array_equal(dclust.open_result(wanted["output"]["store"]).ids, ids)


def test_empty_clusters_are_found_by_the_pass_that_writes(write_store, job):
    write_store(np.repeat(np.eye(2, dtype=np.float32), 50, axis=0))
    with pytest.warns(dclust.DclustWarning, match="Only 2 of n_clusters=3"):
        assert dclust.run(job()).steps[-1]["inertia"] == 0


@pytest.mark.filterwarnings("ignore:GaussianMixture did not converge")
@pytest.mark.parametrize("kept_share", [0, 0.55], ids=["nothing kept", "prepared rows kept"])
def test_the_plan_counts_a_nightly_mixtures_further_passes(
    kept_share, blobs, write_store, job, reads, monkeypatch
):
    monkeypatch.setattr("dclust.engine.memory._KEPT_SHARE", kept_share)
    monkeypatch.setattr("dclust.service.pipeline.budget.fits_whole", lambda *_: False)
    monkeypatch.setattr("dclust.service.pipeline.reading.fits_whole", lambda *_: False)
    write_store(blobs(100_000, 100_000, 100_000)[0], chunk_rows=20_000)
    mixture = {"use": "gmm", "n_components": 3, "max_iter": 2, "tol": 0}
    wanted = job("standardize", mixture, nightly={}, results={"report": False})
    dclust.run(wanted)
    reads.clear()
    dclust.run(wanted, force=True)
    n_reads = reads["data/c/1/0"]
    assert n_reads <= make_plan(load_job(wanted)).budget.store_reads <= n_reads + 1


@pytest.mark.filterwarnings("ignore:GaussianMixture did not converge")
@pytest.mark.parametrize(
    ("step", "n_reads"),
    [
        ({"use": "gmm", "n_components": 3, "max_iter": 1}, 4),  # moments and pilot, sample, EM, write
        ({"use": "kmeans", "n_clusters": 3, "max_iter": 1, "init": "k-means++"}, 5),  # and a pilot of its own
    ],
)
def test_other_fits_share_passes_too_and_fit_as_they_do_alone(
    step, n_reads, blobs, write_store, job, output, reads, monkeypatch
):
    monkeypatch.setattr("dclust.engine.memory._KEPT_SHARE", 0)
    store = write_store(blobs(100_000, 100_000, 100_000)[0], chunk_rows=20_000)
    entry = dclust.run(job("standardize", step, results={"report": False})).steps[-1]
    assert reads["data/c/1/0"] == n_reads
    model = dclust.load_model(output)
    alone = drive(clone(model.clusterer).fitting(model.prepared(dclust.open_table(store).blocks)))
    score = "inertia" if step["use"] == "kmeans" else "lower_bound"
    assert entry[score] == pytest.approx(getattr(alone, f"{score}_"), rel=1e-12)
