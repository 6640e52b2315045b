import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dclust
from dclust.data.storage import objects


def ids_of(output, truth):
    """The id of each blob, which must have just one."""
    labels = dclust.open_result(output)["labels"].values
    found = [np.unique(labels[truth == blob]) for blob in np.unique(truth)]
    assert all(len(ids) == 1 for ids in found)
    return [int(ids[0]) for ids in found]


def kmeans(k):
    return {"use": "kmeans", "n_clusters": k}


@pytest.mark.parametrize(
    "steps",
    [
        (kmeans(3), kmeans(4)),
        (kmeans({"min": 2, "max": 6, "by": "silhouette"}),) * 2,
        (kmeans({"min": 2, "max": 8}),) * 2,
        ({"use": "gmm", "n_components": 3}, {"use": "gmm", "n_components": 4}),
    ],
    ids=["k raised", "k by silhouette", "k by gap", "mixture"],
)
def test_ids_last_through_three_nights_and_the_fourth_is_skipped(
    steps, blobs, write_store, job, output, monkeypatch
):
    def night(step, seed, *sizes):
        rows, truth = blobs(*sizes, seed=seed)
        write_store(rows)
        wanted = job("standardize", {"use": "pca", "n_components": 2}, step, nightly={}, seed=seed)
        return dclust.run(wanted), ids_of(output, truth), wanted

    first, ids, _ = night(steps[0], 0, 200, 300, 400)
    second, same_ids, _ = night(steps[0], 1, 210, 315, 420)
    # The new blob outnumbers the neighbour that the old model would give it to.
    third, more_ids, wanted = night(steps[1], 2, 210, 315, 420, 1000)
    assert (first.drift, same_ids, more_ids) == (None, ids, [*ids, 3])
    assert [run.n_new_rows for run in (first, second, third)] == [900, 45, 1000]
    assert second.drift["changed_share"] == 0
    assert second.drift["clusters"][str(ids[0])]["size_change"] == pytest.approx(0.05)
    assert 0 < second.drift["max_centre_shift"] < 0.3
    assert (third.drift["new_clusters"], third.drift["retired_clusters"]) == ([3], [])
    assert third.drift["changed_share"] == pytest.approx(1000 / 1945)

    keys, read = [], objects.Disk.read
    monkeypatch.setattr(
        objects.Disk, "read", lambda self, key, *cut: keys.append(key) or read(self, key, *cut)
    )
    fourth = dclust.run(wanted)
    assert (fourth.up_to_date, fourth.run_id, len(dclust.runs(output))) == (True, third.run_id, 3)
    assert not [key for key in keys if "/c/" in key]
    assert dclust.run(wanted, force=True).drift["changed_share"] == 0


def test_a_vanished_id_is_retired_for_good_and_every_array_follows_the_ids(blobs, write_store, job, output):
    rows, truth = blobs(200, 200, 200, 200)

    def night(*present):
        chosen = np.isin(truth, present)
        write_store(rows[chosen])
        results = {"arrays": ["labels", "distances"], "exemplars": 1}
        return dclust.run(job(kmeans(len(present)), nightly={}, results=results)), ids_of(
            output, truth[chosen]
        )

    _, ids = night(0, 1, 2)
    run, swapped = night(0, 2, 3)
    assert swapped == [ids[0], ids[2], 3]
    assert (run.drift["new_clusters"], run.drift["retired_clusters"]) == ([3], [ids[1]])
    night(0, 2)
    assert night(0, 1, 2)[1] == [ids[0], 4, ids[2]]

    result = dclust.open_result(output).load()
    assert result["cluster"].values.tolist() == sorted([ids[0], 4, ids[2]])
    assert_array_equal(result["distances"].idxmin("cluster"), result["labels"])
    assert_array_equal(result["labels"].values[result["exemplars"][:, 0]], result["cluster"])
    assert_allclose(result["centres"].sel(cluster=4), rows[truth == 1].mean(axis=0), atol=1e-4)
    assert_array_equal(dclust.load_model(output).predict(rows[:600]), result["labels"])


def test_clusters_that_all_move_keep_their_ids(blobs, write_store, job, output):
    rows, truth = blobs(200, 200, 200)
    write_store(rows)
    dclust.run(job(nightly={}))
    ids = ids_of(output, truth)
    write_store(rows[::-1] + 4)
    run = dclust.run(job(nightly={}))
    assert ids_of(output, truth[::-1]) == ids
    assert run.drift["clusters"]["0"]["centre_distance"] == pytest.approx(8)


def test_ids_outlast_a_feature(blobs, write_store, job):
    rows = blobs(50, 50, 50)[0]
    write_store(rows)
    dclust.run(job(nightly={}))
    write_store(rows[:, :2])
    run = dclust.run(job(nightly={}))
    assert (list(run.cluster_sizes), run.drift["changed_share"]) == (["0", "1", "2"], 0)


@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
def test_require_sees_drift_and_the_new_rows_of_a_sliding_window(blobs, job, output, tmp_path):
    values = np.random.default_rng(0).permutation(blobs(300, 300, 300)[0]).reshape(9, 100, 4)
    values[5, :30] = values[6] = values[2, :10] = np.nan
    cube = xr.DataArray(values, {"time": xr.date_range("2026-01-01", periods=9)}, ("time", "x", "band"))
    source = {"features": ["band"], "iselect": {"time": {"last": 4}}}
    require = {"n_new_rows": {"min": 50}, "new_clusters": {"max": 0}}

    def night(n_days, k=3):
        cube[:n_days].to_dataset(name="data").to_zarr(tmp_path / "in.zarr", mode="w", consolidated=False)
        run = dclust.run(job(kmeans(k), source=source, nightly={}, evaluate={"require": require}))
        return run.status, run.n_new_rows

    assert [night(5), night(6), night(7)] == [("succeeded", 390), ("succeeded", 70), ("rejected", 0)]
    assert night(8, k=4) == ("rejected", 100)


@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
def test_keep_spares_latest_and_whatever_dclust_did_not_write(blobs, write_store, job, output):
    write_store(blobs(50, 50, 50)[0])
    oldest, good = (dclust.run(job(nightly={}), force=True) for _ in range(2))
    theirs = [
        output / "notes.txt",
        output / "runs/mine/run.json",
        output / "runs" / oldest.run_id / "plot.png",
    ]
    theirs.append(output / "runs/20200101T000000-000000/result.zarr/zarr.json")
    for path in theirs:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("theirs")
    strict = job(nightly={"keep": 1}, evaluate={"require": {"n_clusters": {"min": 9}}})
    _, newest = dclust.run(strict), dclust.run(strict)
    assert [run.run_id for run in dclust.runs(output)] == [good.run_id, newest.run_id]
    assert all(path.read_text() == "theirs" for path in theirs)
    assert [path.name for path in theirs[2].parent.iterdir()] == ["plot.png"]


def test_a_night_that_cannot_start_is_on_record(blobs, write_store, job, output, tmp_path):
    write_store(blobs(50, 50, 50)[0])
    dclust.run(job(nightly={}))
    (tmp_path / "in.zarr").rename(tmp_path / "gone.zarr")
    with pytest.raises(dclust.InputError):
        dclust.run(job(nightly={}))
    assert (dclust.status(output).status, dclust.status(output).error_kind) == ("failed", "input")
    assert dclust.open_result(output)["labels"].size == 150


def test_nights_in_an_object_store(blobs, write_store, job, s3):
    place, runs = f"{s3}/out", []
    for size in (50, 60):
        rows, truth = blobs(size, size, size)
        write_store(rows)
        runs.append(dclust.run(job(nightly={"keep": 1}, results={"store": place})))
    assert dclust.run(job(nightly={"keep": 1}, results={"store": place})).up_to_date
    assert [run.run_id for run in dclust.runs(place)] == [runs[1].run_id]
    assert dclust.load_model(place).predict(rows[::60]).tolist() == ids_of(place, truth)
    assert "Succeeded" in dclust.logs(place)
    assert "dummy" not in runs[1].model_dump_json() + dclust.logs(place)


def test_a_new_group_that_the_old_pca_cannot_see_gets_the_new_id(blobs, write_store, job, output):
    centres = np.array([[0, 0, 0], [30, 0, 0], [0, 30, 0], [0, 0, 50]], float)
    ids = []
    for sizes in [(200, 200, 200), (200, 200, 200, 900)]:
        rows, truth = blobs(*sizes, centres=centres)
        write_store(rows)
        dclust.run(job({"use": "pca", "n_components": 0.95}, kmeans(len(sizes)), nightly={}))
        ids.append(ids_of(output, truth))
    assert ids[1] == [*ids[0], 3]


def test_nights_of_nothing_but_noise_do_not_drift(blobs, write_store, job):
    write_store(blobs(50)[0])
    runs = [dclust.run(job({"use": "dbscan", "eps": 1e-6}, nightly={}), force=True) for _ in range(2)]
    assert (runs[1].n_clusters, runs[1].n_noise_rows, runs[1].drift["changed_share"]) == (0, 50, 0)


@pytest.mark.parametrize("size", [300, 10_000])
def test_a_mixture_moves_a_component_to_a_new_group(size, blobs, write_store, job, output):
    # Apart in both features: standardizing one of pure noise would leave a fresh start to luck.
    centres = np.array([[0, 0], [20, 20], [40, 40], [70, 70]], float)
    wanted = job("standardize", {"use": "gmm", "n_components": 4}, nightly={}, results={"report": False})
    write_store(blobs(4 * size, size, size, centres=centres)[0], chunk_rows=5000)
    dclust.run(wanted)
    rows, truth = blobs(4 * size, size, size, size // 3, centres=centres)
    write_store(rows, chunk_rows=5000)
    assert dclust.run(wanted).drift["new_clusters"] == [4]
    assert len(set(ids_of(output, truth))) == 4


@pytest.mark.parametrize("size", [1000, 10_000])
def test_a_mixture_of_overlapping_groups_holds_still(size, write_store, job):
    rng = np.random.default_rng(0)
    groups = [rng.normal(size=(size, 3)) @ rng.normal(size=(3, 3)) + rng.normal(size=3) for _ in range(4)]
    rows, drifts = rng.permutation(np.concatenate(groups)), []
    steps = "standardize", "pca", {"use": "gmm", "n_components": 4}
    for seed, n_rows in enumerate([len(rows) * 49 // 50, len(rows), len(rows)]):
        write_store(rows[:n_rows], chunk_rows=5000)
        drifts.append(dclust.run(job(*steps, nightly={}, seed=seed, results={"report": False})).drift)
    print([drift["changed_share"] for drift in drifts[1:]])
    assert max(drift["changed_share"] for drift in drifts[1:]) < 0.01
