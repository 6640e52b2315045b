import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dclust import ISODATA, DclustWarning, InputError


def eight_blobs(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.zeros((8, n_features))
    while pdist(centres).min() < 10:
        centres = rng.uniform(-1, 1, centres.shape) * (10 + 200 / n_features**2)
    return make_blobs(n_rows, centers=centres, random_state=seed)


@pytest.mark.parametrize("expected", [5, 12])
@pytest.mark.parametrize("n_features", [1, 2, 5, 32])
@pytest.mark.parametrize("seed", range(3))
def test_eight_blobs_from_too_few_and_too_many(expected, n_features, seed):
    rows, truth = eight_blobs(2000, n_features, seed)
    model = ISODATA(expected, random_state=seed).fit(rows)
    assert (model.n_clusters_, model.converged_) == (8, True)
    assert adjusted_rand_score(truth, model.labels_) == 1


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_defaults_follow_the_scale(factor):
    rows, truth = eight_blobs(2000, 3)
    model = ISODATA(5, random_state=0).fit((rows * factor).astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert 1 < model.max_std_ / factor < 2


@pytest.mark.parametrize("expected", [3, 10])
def test_rows_without_gaps_get_the_expected_count(expected):
    rows = np.random.default_rng(0).normal(size=(3000, 6))
    assert ISODATA(expected, random_state=0).fit(rows).n_clusters_ == expected


@pytest.mark.parametrize("expected", [2, 60])
def test_the_result_meets_the_given_limits(expected):
    rows = np.random.default_rng(0).random((5000, 2))
    limits = {"min_cluster_size": 100, "max_std": 0.1, "min_distance": 0.15, "max_clusters": 60}
    model = ISODATA(expected, random_state=0, **limits).fit(rows)
    np.testing.assert_array_equal(model.labels_, cdist(rows, model.cluster_centers_).argmin(axis=1))
    deviations = [rows[model.labels_ == label].std(axis=0) for label in range(model.n_clusters_)]
    np.testing.assert_allclose(model.cluster_std_, deviations)
    assert model.inertia_ == pytest.approx(((rows - model.cluster_centers_[model.labels_]) ** 2).sum())
    assert np.max(deviations) <= 0.1
    assert np.bincount(model.labels_).min() >= 100
    assert pdist(model.cluster_centers_).min() >= 0.15


def test_outliers_too_few_for_a_cluster_do_not_make_it_cycle():
    rows = np.vstack([eight_blobs(2000, 2)[0], np.full((3, 2), 500)])
    model = ISODATA(8, min_cluster_size=20, max_std=2, random_state=0).fit(rows)
    assert model.converged_
    assert np.bincount(model.labels_).min() >= 20


def test_weights_are_repeats():
    rows, _ = eight_blobs(400, 2)
    weights = np.random.default_rng(0).integers(0, 4, 400)
    model = ISODATA(5, max_std=2, min_cluster_size=30, init=rows[:5])
    weighted = model.fit(rows, sample_weight=weights).cluster_centers_
    np.testing.assert_allclose(weighted, model.fit(rows.repeat(weights, axis=0)).cluster_centers_)


def test_few_distinct_rows():
    assert ISODATA(8, random_state=0).fit(np.eye(3).repeat(20, axis=0)).n_clusters_ == 3
    assert ISODATA(8, random_state=0).fit(np.full((50, 2), 0.1)).n_clusters_ == 1


def test_an_earlier_model_can_gain_a_cluster():
    rows, truth = eight_blobs(2000, 3)
    earlier = ISODATA(7, random_state=0).fit(rows[truth < 7])
    model = earlier.starting_from(earlier.cluster_centers_, np.bincount(earlier.labels_)).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_sorted_rows_on_a_cluster(client):
    rows, truth = eight_blobs(200_000, 4)
    order = truth.argsort()
    model = ISODATA(5, random_state=0).fit(da.from_array(rows[order], chunks=(25_000, 4)))
    assert adjusted_rand_score(truth[order], model.labels_.compute()) > 0.9999
    np.testing.assert_allclose(model.cluster_std_, 1, atol=0.03)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_std": 2, "max_clusters": 6}, "stopped splitting at max_clusters=6"),
        ({"max_std": 0.5, "max_iter": 1}, "max_iter=1"),
        ({"min_cluster_size": 5000}, "fewer than min_cluster_size"),
    ],
)
def test_unmet_limits_are_reported(parameters, message):
    with pytest.warns(DclustWarning, match=message):
        ISODATA(5, random_state=0, **parameters).fit(eight_blobs(800, 2)[0])


def test_refusals():
    with pytest.raises(InputError, match="max_clusters is 3"):
        ISODATA(5, max_clusters=3).fit(np.eye(9))
    with pytest.raises(InputError, match="n_samples=4"):
        ISODATA(5).fit(np.eye(4))
