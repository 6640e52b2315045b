import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics.cluster import contingency_matrix

import dclust
from dclust.service.job.loading import load_job
from dclust.service.monitor.monitor import Monitor
from dclust.service.pipeline.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore::dclust.DclustWarning")

KMEANS = {"use": "kmeans", "n_clusters": 10}
ISODATA = {"use": "isodata", "expected_clusters": 10}
PCA = {"use": "pca", "n_components": 4}


def overlapping(n_rows, n_features=6, n_groups=6):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(n_groups, n_features))
    rows = centres[rng.integers(n_groups, size=n_rows)] + rng.normal(size=(n_rows, n_features))
    return (rows * np.linspace(1, 2, n_features)).astype(np.float32)


def uniform(n_rows):
    return np.random.default_rng(0).random((n_rows, 4), np.float32)


def far_group(rows, n_rows):
    spread = rows.std(axis=0)
    noise = np.random.default_rng(1).normal(size=(n_rows, rows.shape[1]))
    return (rows.mean(axis=0) + spread * (4 + noise / 2)).astype(np.float32)


@pytest.fixture
def night(write_store, job, output):
    def run(rows, *steps, **keys):
        write_store(rows, chunk_rows=20_000)
        finished = dclust.run(job(*steps, nightly={}, results={"report": False}, **keys))
        return finished, dclust.open_result(output)["labels"].values

    return run


@pytest.mark.parametrize(
    ("rows", "steps"),
    [
        (overlapping(30_000), [KMEANS]),
        (overlapping(8000), ["standardize", PCA, KMEANS]),
        (overlapping(8000), ["standardize", KMEANS | {"metric": "cosine"}]),
        (np.exp(overlapping(8000)), ["log", KMEANS]),
        (overlapping(8000, 40), ["normalize", KMEANS]),
        (uniform(8000), [KMEANS]),
        (overlapping(30_000), [KMEANS | {"use": "minibatch_kmeans"}]),
        (overlapping(120_000), ["standardize", KMEANS]),
        (overlapping(8000), ["standardize", PCA, ISODATA]),
        (uniform(30_000), [ISODATA]),
        (overlapping(8000), [ISODATA | {"max_std": 1.7}]),
        (overlapping(8000), ["standardize", {"use": "som", "shape": [4, 4]}]),
    ],
    ids=[
        "plain",
        "pca",
        "cosine",
        "log",
        "wide",
        "uniform",
        "mini-batch",
        "sampled",
        "isodata",
        "isodata uniform",
        "isodata limit",
        "som",
    ],
)
def test_a_few_more_rows_leave_the_old_rows_in_their_clusters(rows, steps, night):
    labels = [
        night(rows[: len(rows) - 10 * left], *steps, seed=left)[1][: len(rows) - 30] for left in (3, 2, 1, 0)
    ]
    assert np.mean(np.diff(labels, axis=0) != 0) < 0.01


@pytest.mark.parametrize(
    "steps", [[KMEANS], ["standardize", PCA, KMEANS], [ISODATA]], ids=["plain", "pca", "isodata"]
)
@pytest.mark.parametrize("rows", [overlapping(20_000), uniform(20_000)], ids=["overlapping", "uniform"])
def test_a_small_new_group_gets_a_cluster_of_its_own(rows, steps, night):
    night(rows, *steps)
    run, labels = night(np.vstack([rows, far_group(rows, 150)]), *steps)
    assert labels[-1] in run.drift["new_clusters"]
    assert np.count_nonzero((labels == labels[-1]) != (np.arange(len(labels)) >= len(rows))) <= 15


@pytest.mark.parametrize("seed", range(4))
def test_a_group_of_one_row_in_five_hundred_is_not_left_to_luck(seed):
    rows = overlapping(30_000)
    earlier = dclust.KMeans(10, random_state=seed).fit(rows)
    later = earlier.starting_from(earlier.cluster_centers_, np.bincount(earlier.labels_))
    labels = later.fit(np.vstack([rows, far_group(rows, 60) + 3])).labels_
    assert_array_equal(np.flatnonzero(labels == labels[-1]), np.arange(30_000, 30_060))


def test_twenty_nights_of_isodata_on_heavy_tails():
    rows, shares = np.exp(overlapping(30_000) / 2), []
    model = dclust.ISODATA(10, random_state=3).fit(rows[:-200])
    for n_rows in range(len(rows) - 190, len(rows) + 1, 10):
        before = model.labels_
        model = model.starting_from(model.cluster_centers_, np.bincount(before))
        after = model.set_params(random_state=n_rows).fit(rows[:n_rows]).labels_
        table = contingency_matrix(before, after[: len(before)])
        shares.append(1 - table[linear_sum_assignment(table, maximize=True)].sum() / len(before))
    assert np.mean(shares) < 0.01


def test_centres_follow_rows_that_creep(night):
    rows = overlapping(8000)
    for shift in (0, 0.05, 0.1, 0.15, 0.2, 0.6):
        run, _ = night(rows + np.float32(shift), KMEANS)
    assert run.steps[-1]["inertia"] < 1.015 * KMeans(10, n_init=3, random_state=0).fit(rows).inertia_


def test_isodata_holds_earlier_clusters_to_a_limit_that_the_job_sets(night, output):
    rows = overlapping(8000)
    for max_std in (2.0, 1.7):
        night(rows, ISODATA | {"expected_clusters": 4, "max_clusters": 40, "max_std": max_std})
    assert dclust.load_model(output).clusterer.cluster_std_.max() <= 1.7


def test_a_map_with_other_settings_starts_afresh(night, output):
    rows = overlapping(3000)
    for sigma_final in (0.5, 1.0):
        night(rows, {"use": "som", "shape": [4, 4], "sigma_final": sigma_final})
    fresh = dclust.SelfOrganizingMap((4, 4), sigma_final=1.0, random_state=0).fit(rows)
    np.testing.assert_allclose(
        dclust.load_model(output).clusterer.cluster_centers_, fresh.cluster_centers_, atol=1e-3
    )


def ranged(by):
    sizes = {"min": 2, "max": 7, "by": by}
    return {"use": "gmm", "n_components": sizes} if by == "bic" else {"use": "kmeans", "n_clusters": sizes}


CRITERIA = ["gap", "elbow", "silhouette", "calinski_harabasz", "bic"]


@pytest.mark.parametrize("by", CRITERIA)
def test_a_range_keeps_last_nights_k_and_labels(by, night):
    rows = overlapping(2000, 3, 12)
    nights = [night(rows[: len(rows) - 3 * left], ranged(by), seed=left) for left in (2, 1, 0)]
    assert len({run.steps[-1]["choice"]["best_k"] for run, _ in nights}) == 1
    assert not any(run.drift["new_clusters"] for run, _ in nights[1:])
    if by != "bic":  # a mixture takes steps of EM every night, whether or not its k is a range
        assert np.mean([run.drift["changed_share"] for run, _ in nights[1:]]) < 0.01


def test_the_record_says_when_last_nights_k_was_kept(night):
    rows = uniform(2000)
    night(rows, {"use": "kmeans", "n_clusters": 7})
    run, _ = night(rows, ranged("gap"))
    choice = run.steps[-1]["choice"]
    assert (choice["best_k"], choice["kept"], run.drift["changed_share"]) == (7, True, 0)
    assert choice["passed_over"] in range(2, 7)


@pytest.mark.parametrize("by", CRITERIA)
def test_a_group_that_comes_and_goes_changes_k(by, night, blobs):
    centres = 20 * np.eye(4)
    sizes = [(600, 600, 600), (600, 600, 600, 300 if by == "elbow" else 20), (600, 600, 600)]
    runs = [night(blobs(*each, centres=centres)[0], ranged(by))[0] for each in sizes]
    assert [run.n_clusters for run in runs] == [3, 4, 3]
    assert not any(run.steps[-1]["choice"]["kept"] for run in runs)
    assert_array_equal([runs[1].drift["new_clusters"], runs[2].drift["retired_clusters"]], [[3], [3]])


@pytest.mark.parametrize(
    "step",
    [
        KMEANS | {"max_iter": 2},
        ISODATA | {"max_iter": 1},
        {"use": "som", "shape": [3, 3]},
        ranged("gap") | {"max_iter": 1, "metric": "cosine"},
        ranged("bic") | {"max_iter": 1},
    ],
    ids=["kmeans", "isodata", "som", "gap", "bic"],
)
def test_the_plan_bounds_the_passes_of_a_later_night(step, night, job, monkeypatch):
    rows, passes, run_pass = overlapping(30_000, 3), [], Monitor.run_pass
    night(rows, "standardize", step)
    monkeypatch.setattr(Monitor, "run_pass", lambda *given: passes.append(given[1]) or run_pass(*given))
    night(np.vstack([rows, far_group(rows, 500)]), "standardize", step)
    assert 3 < len(passes) <= make_plan(load_job(job("standardize", step, nightly={}))).budget.passes
