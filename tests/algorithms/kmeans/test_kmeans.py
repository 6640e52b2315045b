import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from benchmarks.data import inertia, mixture
from dclust import DclustWarning, InputError, KMeans, MiniBatchKMeans
from dclust.algorithms.centres.lloyd import Stop, lloyd
from dclust.engine.blocks import Blocks
from dclust.engine.context import PROCESS_BYTES, using
from dclust.engine.driver import drive
from dclust.kernels.centres.nearest import Centres

both_estimators = pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])


def grid_of_blobs(side, rows_each=150):
    centres = np.array([(x, y) for x in range(side) for y in range(side)]) * 10.0
    rows, truth = make_blobs(rows_each * side**2, centers=centres, random_state=0)
    return rows, truth, centres


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 10_000])
@pytest.mark.parametrize(("n_features", "k"), [(5, 12), (260, 130)])
def test_lloyd_matches_float64_scikit_learn(dtype, offset, n_features, k):
    rows = (mixture(8000, n_features, k).astype(np.float64) + offset).astype(dtype)
    exact = rows.astype(np.float64)
    ours = KMeans(k, init=rows[:k]).fit(rows)
    theirs = cluster.KMeans(k, init=exact[:k], n_init=1).fit(exact)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-7, atol=1e-7)
    squared = cdist(exact, ours.cluster_centers_, "sqeuclidean")
    np.testing.assert_array_equal(ours.labels_, squared.argmin(axis=1))
    assert ours.inertia_ == pytest.approx(squared.min(axis=1).sum(), rel=1e-12)
    assert ours.score(rows) == -ours.inertia_
    np.testing.assert_allclose(ours.transform(rows), np.sqrt(squared), rtol=1e-6)


@pytest.mark.parametrize(("n_features", "k"), [(12, 9), (260, 130)])
def test_a_lost_bounds_cache_changes_nothing(n_features, k):
    rows = mixture(600_000 // n_features, n_features, k)
    kept = KMeans(k, init=rows[:k], max_iter=8).fit(rows)
    with using(memory_limit=PROCESS_BYTES):
        streamed = KMeans(k, init=rows[:k], max_iter=8).fit(rows)
    np.testing.assert_array_equal(kept.cluster_centers_, streamed.cluster_centers_)
    np.testing.assert_array_equal(kept.labels_, streamed.labels_)


@both_estimators
def test_the_same_seed_gives_the_same_labels_anywhere(estimator, client):
    rows = da.from_array(mixture(160_000, 16, 6), chunks=(10_000, 16))
    on_cluster = estimator(6, random_state=3).fit(rows)
    expected = on_cluster.labels_.compute()
    for n_threads in (1, 3):
        with using(client=None), dask.config.set(num_workers=n_threads):
            local = estimator(6, random_state=3).fit(rows)
        np.testing.assert_array_equal(local.cluster_centers_, on_cluster.cluster_centers_)
        np.testing.assert_array_equal(local.labels_.compute(), expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_finds_every_blob_of_a_grid(seed):
    rows, _, centres = grid_of_blobs(8)
    assert KMeans(64, random_state=seed).fit(rows).inertia_ <= inertia(rows, centres)


@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_samples_hold_a_small_distant_cluster(init):
    rows = np.random.default_rng(0).normal(size=(400_000, 2))
    rows[1000:1005] += 2000
    labels = KMeans(2, init=init, random_state=0).fit(rows).labels_
    assert sorted(np.bincount(labels)) == [5, 399_995]


def test_large_data_stops_early_unless_told_otherwise():
    rows = mixture(200_000, 4, 5)
    default = KMeans(5, random_state=0).fit(rows)
    assert default.n_iter_ <= 4
    assert default.stop_reason_ == "gain"
    assert default.inertia_ == pytest.approx(inertia(rows, default.cluster_centers_), rel=1e-10)
    thorough = KMeans(5, random_state=0, tol=0).fit(rows)
    assert thorough.n_iter_ > 4
    assert thorough.stop_reason_ == "tol"
    assert not KMeans(5, random_state=0, tol=0, max_iter=2).fit(rows).converged_


def test_more_starts_do_no_worse():
    rows, _, _ = grid_of_blobs(5)
    one, many = (KMeans(25, init="random", n_init=n, random_state=0).fit(rows).inertia_ for n in (1, 12))
    assert many < one


@both_estimators
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_a_change_of_units_changes_no_label(estimator, unit):
    rows, _, _ = grid_of_blobs(3)
    plain, scaled = (estimator(9, random_state=0).fit(X).labels_ for X in (rows, rows * unit))
    np.testing.assert_array_equal(plain, scaled)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_too_few_distinct_rows_end_at_once(init):
    rows = np.repeat([[0.1, 0.2], [5.3, 1.7], [9.1, 4.9]], 10, axis=0)
    with pytest.warns(DclustWarning, match="Only 3 of n_clusters=4"):
        model = KMeans(4, init=init, random_state=0).fit(rows)
    assert len(set(model.labels_)) == 3
    assert model.n_iter_ <= 5
    assert model.inertia_ == 0


@both_estimators
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_distinct_wide_rows(estimator, dtype):
    rng = np.random.default_rng(0)
    model = estimator(2, random_state=0).fit(
        rng.normal(size=(2, 512)).astype(dtype)[rng.integers(2, size=249)]
    )
    assert (len(set(model.labels_)), model.inertia_) == (2, 0)


def test_inertia_does_not_cancel():
    rows = np.array([[-1.0001], [-0.9999], [0.9999], [1.0001]], np.float32)
    assert KMeans(2, random_state=0).fit(rows).inertia_ == pytest.approx(4.0013e-8, rel=1e-4)


@both_estimators
def test_near_clusters_beside_a_far_one(estimator):
    rows, truth = make_blobs(3000, centers=[[0, 0], [1, 0], [1e5, 0]], cluster_std=0.05, random_state=0)
    rows = rows.astype(np.float32)
    model = estimator(3, random_state=0).fit(rows)
    np.testing.assert_array_equal(model.labels_, cdist(rows, model.cluster_centers_).argmin(axis=1))
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_a_centre_without_rows_is_relocated():
    rows = make_blobs(300, centers=[[50, 50], [60, 50], [50, 60]], random_state=0)[0]
    start = np.array([[50, 50], [60, 50], [1e4, 1e4]])
    theirs = cluster.KMeans(3, init=start, n_init=1).fit(rows)
    np.testing.assert_allclose(KMeans(3, init=start).fit(rows).cluster_centers_, theirs.cluster_centers_)


@given(seed=st.integers(0, 1000))
def test_integer_weights_are_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(200, 3)), rng.integers(4, size=200)
    weighted = KMeans(5, init=rows[:5]).fit(rows, sample_weight=weights)
    repeated = KMeans(5, init=rows[:5]).fit(np.repeat(rows, weights, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@both_estimators
def test_rows_of_weight_zero_attract_no_centre(estimator):
    rows, truth = make_blobs(60_000, centers=[[0, 0], [10, 0], [500, 0]], random_state=0)
    model = estimator(2, random_state=0).fit(rows, sample_weight=truth < 2)
    np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 10], atol=0.1)


@both_estimators
def test_cosine_clusters_directions_and_calls_zero_rows_noise(estimator):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=500)
    rows = (np.array([[1, 0.2, 0], [0.2, 1, 0]])[truth] + rng.normal(0, 0.05, (500, 3))) * 10 ** rng.uniform(
        -2, 2, (500, 1)
    )
    rows[:3] = 0
    model = estimator(2, metric="cosine", random_state=0).fit(rows)
    assert adjusted_rand_score(truth[3:], model.labels_[3:]) == 1
    np.testing.assert_array_equal(model.labels_[:3], -1)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    expected = cdist(rows[3:], model.cluster_centers_, "cosine")
    np.testing.assert_allclose(model.transform(rows), np.r_[np.ones((3, 2)), expected], atol=1e-12)
    assert model.inertia_ == pytest.approx(expected.min(axis=1).sum())
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_cosine_lloyd_matches_numpy():
    rows = mixture(2000, 6, 5).astype(np.float64)
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    centres = unit[:5]
    for _ in range(4):
        sums = np.eye(5)[(unit @ centres.T).argmax(axis=1)].T @ unit
        centres = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(
        KMeans(5, init=rows[:5], metric="cosine", max_iter=4).fit(rows).cluster_centers_, centres
    )


def test_ten_thousand_clusters_are_seeded_in_little_memory():
    import tracemalloc

    rows = mixture(100_000, 64, 50)
    KMeans(100, random_state=0).fit(rows[:500])  # compiles
    tracemalloc.start()
    model = MiniBatchKMeans(
        10_000, init="k-means++", max_iter=1, compute_labels=False, init_size=20_000, random_state=0
    ).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(np.unique(model.cluster_centers_, axis=0)) == 10_000
    assert peak < 10 * rows.nbytes  # rows x clusters would be 156 times the rows


@both_estimators
def test_centres_of_bytes_are_floats(estimator):
    model = estimator(1, random_state=0).fit(np.array([[254], [255]], np.uint8))
    assert model.cluster_centers_.tolist() == [[254.5]]


@both_estimators
def test_rows_sorted_by_cluster_are_clustered_as_well_as_shuffled(estimator):
    rows, truth, centres = grid_of_blobs(2, rows_each=50_000)
    stored = da.from_array(rows[np.argsort(truth)], chunks=(50_000, 2))
    assert estimator(4, random_state=0).fit(stored).inertia_ < 1.005 * inertia(rows, centres)


@both_estimators
@pytest.mark.parametrize("n_earlier", [2, 4, 6])
def test_a_start_from_an_earlier_model_finds_a_new_cluster(estimator, n_earlier):
    rows, truth, _ = grid_of_blobs(2)
    earlier = KMeans(n_earlier, random_state=0).fit(rows[truth < 3])
    model = estimator(4, random_state=0).starting_from(earlier.cluster_centers_, np.bincount(earlier.labels_))
    assert adjusted_rand_score(truth, model.fit(rows).labels_) == 1


def test_partial_fit_matches_scikit_learn():
    rows = mixture(3000, 5, 6).astype(np.float64)
    ours = MiniBatchKMeans(6, init=rows[:6], reassignment_ratio=0)
    theirs = cluster.MiniBatchKMeans(6, init=rows[:6], n_init=1, reassignment_ratio=0)
    for batch in np.split(rows, 12):
        ours.partial_fit(batch)
        theirs.partial_fit(batch)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_mini_batches_move_an_idle_centre_and_keep_a_small_distant_one():
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    rows[:40] += 300
    with warnings.catch_warnings(action="error"):
        model = MiniBatchKMeans(
            3, init=[[0, 0], [300, 300], [-1e4, 0]], max_no_improvement=30, random_state=0
        ).fit(rows)
    assert np.bincount(model.labels_)[1] == 40
    assert np.bincount(model.labels_)[2] > 1000


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 11}, "more than the usable rows"),
        ({"n_clusters": 0}, "n_clusters must be an integer"),
        ({"init": "best"}, "init must be"),
        ({"n_clusters": 2, "init": [[0, 0]]}, r"init has shape \(1, 2\)"),
        ({"n_clusters": 1, "init": [[np.nan, 0]]}, "must be finite"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        KMeans(**parameters).fit(np.ones((10, 2)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n_rows", "n_features"), [(12_000, 40), (200_000, 8)])
def test_without_a_tolerance_a_fit_ends_when_its_labels_stay(metric, n_rows, n_features):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 4 / n_features**0.5, (4, n_features))
    rows = (rng.normal(size=(n_rows, n_features)) + centres[np.arange(n_rows) % 4]).astype(np.float32)
    model = KMeans(4, init=centres, tol=0, max_iter=60, metric=metric).fit(rows)
    assert model.converged_
    earlier = KMeans(4, init=centres, tol=0, max_iter=model.n_iter_ - 1, metric=metric).fit(rows)
    np.testing.assert_array_equal(model.labels_, earlier.labels_)


def smooth_rows(seed, n_rows=20_000):
    rng = np.random.default_rng(seed)
    return np.tanh(rng.normal(size=(n_rows, 5)) @ rng.normal(size=(5, 12)) / 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_momentum_gets_further_than_twice_as_many_plain_steps(metric):
    ratios = []
    for seed in range(5):
        rows = normalize(smooth_rows(seed)) if metric == "cosine" else smooth_rows(seed)
        quick, plain = (
            drive(lloyd(Blocks.of(rows), Centres(rows[:24], rows.dtype), stop, metric))
            for stop in (Stop(25, gain=1e-12), Stop(50))
        )
        ratios.append(quick.inertia / plain.inertia)
    assert np.mean(ratios) < 1


def test_a_step_that_momentum_took_too_far_is_never_the_answer():
    n_setbacks = 0
    for seed in range(10):
        rows = smooth_rows(seed, 300)
        start, reached = Centres(rows[:6], rows.dtype), np.inf
        for max_iter in range(1, 20):
            found = drive(lloyd(Blocks.of(rows), start, Stop(max_iter, gain=1e-12), "euclidean"))
            assert inertia(rows, found.centres.points) <= found.inertia * (1 + 1e-12)
            assert found.inertia <= reached * (1 + 1e-12)
            n_setbacks += found.n_iter == max_iter and found.inertia == reached
            reached = found.inertia
    assert n_setbacks


@pytest.mark.parametrize(("n_features", "k"), [(6, 9), (256, 128)])
def test_cosine_bounds_that_outlast_their_directions_change_no_answer(n_features, k, monkeypatch):
    rows = mixture(6000, n_features, 20)
    rows[::7] = rows[:3000] = 0
    kept = KMeans(k, metric="cosine", random_state=0).fit(rows)
    monkeypatch.setattr("dclust.algorithms.kmeans.base.keep", lambda blocks: blocks)
    remade = KMeans(k, metric="cosine", random_state=0).fit(rows)
    np.testing.assert_array_equal(remade.cluster_centers_, kept.cluster_centers_)
    nearest = cdist(normalize(rows), kept.cluster_centers_).argmin(axis=1)
    for labels in (kept.labels_, remade.labels_, kept.predict(rows)):
        np.testing.assert_array_equal(labels, np.where(rows.any(axis=1), nearest, -1))
