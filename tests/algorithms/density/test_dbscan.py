import pickle
import tracemalloc

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_iris, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from dclust import DBSCAN, DclustWarning, InputError
from dclust.algorithms.density.core_rows import cluster_rows
from dclust.kernels.neighbours.density import Ball


def assert_as_scikit_learn(rows, **parameters):
    ours = DBSCAN(**parameters).fit(rows)
    theirs = cluster.DBSCAN(**parameters, algorithm="auto" if rows.shape[1] < 15 else "brute")
    theirs.fit(rows.astype(np.float64))
    np.testing.assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_clusters_ == theirs.labels_.max() + 1
    return ours


def test_iris():
    model = assert_as_scikit_learn(load_iris().data)
    assert np.bincount(model.labels_ + 1).tolist() == [17, 49, 84]
    np.testing.assert_array_equal(model.components_, load_iris().data[model.core_sample_indices_])


@settings(max_examples=60)
@given(
    n_rows=st.integers(1, 1200),
    n_features=st.sampled_from([1, 2, 3, 7, 20]),
    quantile=st.sampled_from([0.002, 0.01, 0.05, 0.5]),
    min_samples=st.integers(1, 50),
    metric=st.sampled_from(["euclidean", "manhattan", "chebyshev", "cosine"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_labels_are_scikit_learns(n_rows, n_features, quantile, min_samples, metric, dtype):
    rows = make_blobs(n_rows, n_features, centers=4, cluster_std=2, random_state=n_rows)[0].astype(dtype)
    eps = 1.0001 * np.quantile(pairwise_distances(rows.astype(float), metric=metric), quantile) + 1e-3
    model = assert_as_scikit_learn(rows, eps=eps, min_samples=min_samples, metric=metric)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.labels_)


@pytest.mark.parametrize("eps", [0.1, 0.2, 0.3])
def test_rows_at_the_very_radius(eps):
    assert_as_scikit_learn(np.random.default_rng(0).integers(0, 40, (900, 2)) / 10, eps=eps, min_samples=4)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_tight_groups_far_apart_in_any_units(scale):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 6)) + 1e9 * rng.integers(0, 2, (900, 1))
    assert_as_scikit_learn(rows * scale, eps=1.2 * scale)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_many_rows_on_threads(n_threads):
    rows = np.random.default_rng(0).normal(size=(140_000, 2)).astype(np.float32)
    with dask.config.set(num_workers=n_threads):
        assert_as_scikit_learn(rows, eps=0.011)


def test_other_metrics():
    rng = np.random.default_rng(0)
    angles = rng.uniform(-1, 1, (800, 2)) * [np.pi / 2, np.pi]
    model = assert_as_scikit_learn(angles, eps=0.12, metric="haversine")
    np.testing.assert_array_equal(model.predict(angles), model.labels_)
    assert_as_scikit_learn(angles, eps=0.16, metric="minkowski", p=3)
    assert_as_scikit_learn(cdist(angles, angles), eps=0.16, metric="precomputed")


def test_dense_blobs_take_linear_memory():
    centres = 1000 * np.indices((3, 4)).reshape(2, -1).T
    rows, truth = make_blobs([15_000] * 12, centers=centres, cluster_std=15, random_state=0)
    DBSCAN().fit(rows[:100])
    tracemalloc.start()
    labels = DBSCAN(40).fit(rows).labels_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adjusted_rand_score(truth, labels) == 1
    assert peak < 20 * rows.nbytes


def test_new_rows_join_a_cluster_within_eps():
    model = DBSCAN(1, min_samples=2).fit(np.float32([[0], [0.5], [10], [10.5], [20]]))
    assert model.predict([[1.5], [1.5000001], [9.2], [20]]).tolist() == [0, -1, 1, -1]
    assert DBSCAN().fit(np.eye(3)).predict(np.eye(3)).tolist() == [-1] * 3


def test_all_zero_rows_are_noise_under_cosine():
    rows = np.array([[0, 0], [1, 0], [0, 0], [50, 1], [0, 2], [0, 0.1]])
    model = DBSCAN(0.1, min_samples=2, metric="cosine").fit(rows)
    assert model.labels_.tolist() == model.predict(rows).tolist() == [-1, 0, -1, 0, 1, 1]


def test_weights_are_repeats():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(500, 2)), rng.integers(1, 6, 500)
    expected = cluster.DBSCAN(0.15, min_samples=12).fit(rows.repeat(weights, axis=0)).labels_
    labels, _ = cluster_rows(rows, weights.astype(float), Ball.of(0.15, 2.0, 2), 12)
    np.testing.assert_array_equal(labels.repeat(weights), expected)


def test_landmarks():
    rows, truth = make_moons(5000, noise=0.04, random_state=0)
    model = DBSCAN(0.15, min_samples=50, n_landmarks=200, random_state=0).fit(rows)
    assert model.approximate_
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    with pytest.warns(DclustWarning, match="a cluster of its own"):
        DBSCAN(0.02, n_landmarks=30, random_state=0).fit(rows)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({"p": 1}, np.eye(2), "only to metric='minkowski'"),
        ({"metric": "haversine"}, np.eye(3), "got 3 features"),
        ({"metric": "haversine"}, [[52.5, 13.4]], "in radians"),
        ({"metric": "precomputed"}, -np.eye(3), "negative"),
    ],
)
def test_refusals(parameters, rows, message):
    with pytest.raises(InputError, match=message):
        DBSCAN(**parameters).fit(rows)
