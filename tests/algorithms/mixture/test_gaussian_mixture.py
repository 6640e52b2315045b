import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from dclust import DclustWarning, GaussianMixture, InputError
from dclust.engine.context import using

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")
every_kind = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
PARAMETERS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bounds_"]


def overlapping(n_rows, n_features, k, seed=0, apart=3):
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n_rows)
    shapes = np.eye(n_features) + 0.4 * rng.standard_normal((k, n_features, n_features)) / n_features**0.5
    rows = rng.standard_normal((n_rows, n_features))
    for component, mean in enumerate(apart * rng.standard_normal((k, n_features)) / n_features**0.5):
        rows[labels == component] = rows[labels == component] @ shapes[component] + mean
    return rows, labels


def fixed_start(X, k, kind, **changes):
    d = X.shape[1]
    precision = np.eye(d) + 0.1
    precisions = {
        "full": [precision] * k,
        "tied": precision,
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k].astype(np.float64),
        "precisions_init": np.array(precisions[kind]),
        "reg_covar": 1e-6,
        "max_iter": 6,
    } | changes


def assert_same_fit(ours, theirs, tolerance):
    for name in PARAMETERS:
        assert_allclose(getattr(ours, name), getattr(theirs, name), tolerance, tolerance, err_msg=name)


@every_kind
@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"), [(301, 1, 2), (900, 3, 1), (9000, 17, 5), (3000, 41, 3)]
)
def test_matches_scikit_learn_from_the_same_start(kind, n_rows, n_features, k):
    X, _ = overlapping(n_rows, n_features, k)
    start = fixed_start(X, k, kind)
    ours, theirs = GaussianMixture(**start).fit(X), mixture.GaussianMixture(**start).fit(X)
    assert_same_fit(ours, theirs, 1e-8)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    assert_array_equal(ours.labels_, theirs.predict(X))
    for method in ["predict_proba", "score_samples", "score", "bic", "aic"]:
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-7, 1e-12, err_msg=method)


@every_kind
@pytest.mark.parametrize("n_features", [6, 35])
def test_float32_with_an_offset_matches_float64_without(kind, n_features):
    X = (overlapping(8000, n_features, 3)[0] + 10_000).astype(np.float32)
    centred = X.astype(np.float64) - 10_000
    ours = GaussianMixture(**fixed_start(X, 3, kind)).fit(X)
    theirs = mixture.GaussianMixture(**fixed_start(centred, 3, kind)).fit(centred)
    assert_allclose(ours.score_samples(X), theirs.score_samples(centred), atol=2e-4)
    ours.means_ -= 10_000
    assert_same_fit(ours, theirs, 2e-5)


@every_kind
@pytest.mark.parametrize("n_features", [4, 33])
def test_weights_are_repeats(kind, n_features):
    X, _ = overlapping(2000, n_features, 3)
    weights, start = np.arange(2000) % 4, fixed_start(X, 3, kind)
    weighted = GaussianMixture(**start).fit(X, sample_weight=weights)
    repeated = GaussianMixture(**start).fit(X.repeat(weights, axis=0))
    assert_same_fit(weighted, repeated, 1e-9)
    assert weighted.bic(X, sample_weight=weights) == pytest.approx(repeated.bic(X.repeat(weights, axis=0)))


@every_kind
@pytest.mark.parametrize("unit", [2.0**-70, 2.0**-10, 2.0**70])
def test_a_change_of_units_changes_no_label(kind, unit):
    X = overlapping(1000, 3, 3, apart=8)[0].astype(np.float32)
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    assert_array_equal(model.fit_predict(X * np.float32(unit)), model.fit_predict(X))


@every_kind
def test_near_components_stay_apart_beside_a_distant_one(kind):
    truth = np.arange(3000) % 3
    X = 0.1 * np.random.default_rng(0).standard_normal((3000, 2)) + np.array([0, 1, 1e5])[truth, None]
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X.astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert_allclose(np.sqrt(model.covariances_.max()), 0.1, rtol=0.1)


@every_kind
@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_an_undeclared_fill_value_blurs_no_other_component(kind):
    X = np.r_[np.random.default_rng(0).standard_normal((3000, 3)), np.full((5, 3), -3.4e38)].astype(
        np.float32
    )
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    assert_array_equal(model.labels_ != model.labels_[0], np.arange(3005) >= 3000)
    ordinary = model.covariances_ if kind == "tied" else model.covariances_[model.labels_[0]]
    assert_allclose(ordinary.max(), 1, rtol=0.1)


def test_two_rows_keep_exactly_reg_covar():
    with pytest.warns(DclustWarning, match="collapsed"):
        model = GaussianMixture(2, covariance_type="spherical", reg_covar=0.1).fit(np.float32([[0], [9999]]))
    assert_allclose(model.covariances_, [0.1, 0.1], rtol=1e-12)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reg_covar", [None, 1e-6])
def test_a_collapsed_component_is_reported(kind, dtype, reg_covar):
    rows = np.r_[np.random.default_rng(0).standard_normal((500, 2)), np.full((50, 2), 8.1)]
    X = (np.c_[rows, np.full(550, 0.1)] + 1e6).astype(dtype)
    with pytest.warns(DclustWarning, match="1 of 2 components collapsed"):
        model = GaussianMixture(2, covariance_type=kind, reg_covar=reg_covar, random_state=0).fit(X)
    assert model.converged_
    assert_array_equal(model.labels_ == model.collapsed_[0], np.arange(550) >= 500)
    assert np.isfinite(model.score(X))


@every_kind
def test_fewer_distinct_rows_than_components(kind):
    X = np.repeat([[0.1, 1], [5, 1], [9, 1]], 10, axis=0)
    with pytest.warns(DclustWarning, match="collapsed"):
        model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    assert adjusted_rand_score(X[:, 0].astype(int), model.labels_) == 1


def test_collinear_float32_features():
    X, truth = overlapping(4000, 2, 2, apart=12)
    X = (X @ np.random.default_rng(0).standard_normal((2, 40))).astype(np.float32)
    assert adjusted_rand_score(truth, GaussianMixture(2, random_state=0).fit_predict(X)) > 0.95


def test_rows_beyond_the_squares_of_float32():
    X = overlapping(500, 2, 2)[0].astype(np.float32)
    model, far = GaussianMixture(2, random_state=0).fit(X), np.float32([[1e25, 0], [0, -1e25], [0, 0]])
    assert_allclose(model.predict_proba(far), model.predict_proba(far.astype(np.float64)), atol=1e-6)
    assert_array_equal(model.predict(far), model.predict(far.astype(np.float64)))


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_default_fit_is_as_likely_as_scikit_learns_in_few_passes(kind, passes):
    X = overlapping(60_000, 4, 5)[0].astype(np.float32)
    ours = GaussianMixture(5, covariance_type=kind, random_state=0).fit(da.from_array(X, (5000, 4)))
    assert len(passes) <= 5
    theirs = mixture.GaussianMixture(5, covariance_type=kind, random_state=0).fit(X)
    assert ours.score(X) >= theirs.score(X)


def test_sparse_pixels_do_not_decide_the_clusters_of_digits():
    X, truth = load_digits(return_X_y=True)
    fits = [GaussianMixture(10, covariance_type="diag", random_state=seed).fit(X) for seed in range(4)]
    assert np.mean([adjusted_rand_score(truth, model.labels_) for model in fits]) > 0.45


def test_a_small_distant_group_gets_a_component():
    X, _ = overlapping(300_000, 3, 2, apart=10)
    X[-12:] += 1000
    assert sorted(np.bincount(GaussianMixture(3, random_state=0).fit_predict(X)))[0] == 12


def test_a_cluster_gives_the_same_fit(client):
    X = da.from_array(overlapping(40_000, 4, 3)[0], (4000, 4))
    remote = GaussianMixture(3, random_state=0).fit(X)
    with using(client=None):
        assert_array_equal(GaussianMixture(3, random_state=0).fit(X).covariances_, remote.covariances_)


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_finds_separated_groups(method):
    X, truth = overlapping(600, 3, 3, apart=12)
    model = GaussianMixture(3, init_params=method, n_init=6, tol=1e-6, max_iter=500, random_state=0)
    assert adjusted_rand_score(truth, model.fit_predict(X)) > 0.97


def test_warm_start_continues():
    X, _ = overlapping(900, 3, 3)
    stepped = GaussianMixture(**fixed_start(X, 3, "full", max_iter=3, tol=0, warm_start=True)).fit(X).fit(X)
    assert_allclose(stepped.means_, GaussianMixture(**fixed_start(X, 3, "full", tol=0)).fit(X).means_)
    assert stepped.set_params(max_iter=1, tol=0.1).fit(X).converged_


def test_more_starts_find_a_likelier_mixture():
    X, _ = overlapping(400, 3, 6)
    one, many = (GaussianMixture(8, n_init=n_init, random_state=0).fit(X) for n_init in (1, 10))
    assert many.lower_bound_ > one.lower_bound_


@every_kind
def test_samples_follow_the_model(kind):
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(overlapping(900, 3, 2, apart=12)[0])
    rows, labels = model.sample(40_000)
    again = GaussianMixture(2, covariance_type=kind, means_init=model.means_).fit(rows)
    assert_allclose(np.bincount(labels) / 40_000, model.weights_, atol=0.01)
    assert_allclose(again.covariances_, model.covariances_, atol=0.06)


def test_covariances_that_cannot_fit_are_refused_unread():
    with pytest.raises(InputError, match=r"would need .* covariance_type='diag'.* PCA"):
        GaussianMixture(100).fit(da.zeros((10**6, 50_000), chunks=(1000, -1)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 9}, "n_components=9"),
        ({"weights_init": [0.5]}, "sum to 1"),
        ({"means_init": [[0]]}, r"means_init has shape \(1, 1\)"),
        ({"precisions_init": [[[1, 2], [2, 1]]]}, "positive definite"),
        ({"precisions_init": [[[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"reg_covar": 0}, "singular"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(InputError, match=message):
        GaussianMixture(**parameters).fit(np.c_[np.arange(8.0), np.ones(8)])
