import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.datasets import load_digits, load_iris

from dclust import PCA, InputError

ATTRIBUTES = (
    "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_ noise_variance_"
)


def correlated(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    return rng.standard_normal((n_rows, n_features)) / (1 + np.arange(n_features)) ** 0.7 @ rotation


def assert_same_fit(ours, theirs, tolerance):
    for name in ATTRIBUTES.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), tolerance, tolerance, err_msg=name)


def test_first_component_of_iris():
    assert_allclose(PCA().fit(load_iris().data).components_[0], [0.361, -0.085, 0.857, 0.358], atol=5e-4)


def test_share_of_the_variance_of_digits():
    assert PCA(0.9).fit(load_digits().data).n_components_ == 21


@given(st.integers(80, 3000), st.integers(2, 70), st.booleans(), st.integers(1, 3000))
def test_matches_scikit_learn(n_rows, n_features, whiten, chunk):
    X = correlated(n_rows, n_features) + 3
    ours = PCA(n_features // 2, whiten=whiten).fit(da.from_array(X, (max(chunk, 50), 7)))
    theirs = decomposition.PCA(n_features // 2, whiten=whiten, svd_solver="full").fit(X)
    assert_same_fit(ours, theirs, 1e-8)
    embedding = theirs.transform(X)
    assert_allclose(ours.transform(X), embedding, atol=1e-7)
    assert_allclose(ours.inverse_transform(embedding), theirs.inverse_transform(embedding), atol=1e-7)


@pytest.mark.parametrize("shape", [(50_000, 10), (6000, 300)])
def test_float32_offset_changes_no_axis(shape):
    shifted = (correlated(*shape) + 10_000).astype(np.float32)
    centred = shifted.astype(np.float64) - 10_000
    ours, theirs = PCA(5).fit(shifted), decomposition.PCA(5, svd_solver="full").fit(centred)
    assert_allclose(ours.components_, theirs.components_, atol=1e-5)
    assert ours.transform(shifted).dtype == np.float32
    assert_allclose(ours.transform(shifted), theirs.transform(centred), atol=2e-5)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_float32_squares_may_leave_its_range(unit):
    X = correlated(6000, 150)
    assert_allclose(
        PCA(3).fit((X * unit).astype(np.float32)).components_, PCA(3).fit(X).components_, atol=1e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "offset"), [((300, 10), 0), ((300, 10), 10_000), ((8000, 120), 1)])
def test_whitening_zeroes_components_below_the_rank(dtype, shape, offset):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((shape[0], 2)) @ rng.standard_normal((2, shape[1])) + offset).astype(dtype)
    model = PCA(whiten=True).fit(X)
    embedding = model.transform(X)
    assert_allclose(embedding[:, :2].std(axis=0, ddof=1), 1, rtol=1e-4)
    assert not embedding[:, 2:].any()
    assert_allclose(model.components_ @ model.components_.T, np.eye(shape[1]), atol=1e-10)


def test_a_feature_in_small_units_is_not_noise():
    X = (np.random.default_rng(0).standard_normal((500, 3)) * [1e3, 1, 1e-3]).astype(np.float32)
    assert_allclose(PCA(whiten=True).fit_transform(X).std(axis=0, ddof=1), 1, rtol=1e-4)


def test_constant_rows():
    model = PCA(0.9, whiten=True).fit(np.full((20, 3), 0.1))
    assert model.explained_variance_ratio_.tolist() == [0]
    assert not model.transform(np.ones((2, 3))).any()


def test_weights_are_repeats():
    X, weights = correlated(500, 6), np.random.default_rng(0).integers(0, 4, 500)
    assert_same_fit(PCA(3).fit(X, sample_weight=weights), PCA(3).fit(X.repeat(weights, axis=0)), 1e-10)


def test_small_weights_are_proportions():
    X = correlated(500, 6)
    weighted = PCA().fit(X, sample_weight=np.full(500, 1 / 500))
    assert_allclose(weighted.explained_variance_, PCA().fit(X).explained_variance_)


@pytest.mark.parametrize(
    ("n_components", "X", "message"),
    [
        (5, np.eye(4), "n_components=5"),
        (1.0, np.eye(4), "n_components must be"),
        (None, np.ones((1, 4)), "at least 2 rows"),
        (None, np.eye(4) * 1e200, "overflows"),
    ],
)
def test_refusals(n_components, X, message):
    with pytest.raises(InputError, match=message):
        PCA(n_components).fit(X)


def low_rank_plus_noise(n_rows, n_features):
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((n_rows, 12)) / np.arange(1, 13) @ rng.standard_normal((12, n_features))
    return signal + 0.1 * rng.standard_normal((n_rows, n_features), np.float32)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-4)])
@pytest.mark.parametrize("solver", ["full", "covariance_eigh", "randomized"])
@pytest.mark.parametrize("shape", [(70, 1100), (900, 41), (50, 7)])
def test_solvers_agree_with_weights_and_an_offset(dtype, tolerance, solver, shape):
    X, weights = (low_rank_plus_noise(*shape) + 10_000).astype(dtype), 1 + np.arange(shape[0]) % 3
    ours = PCA(5, svd_solver=solver, random_state=0).fit(X, sample_weight=weights)
    theirs = decomposition.PCA(5, svd_solver="full").fit(X.astype(np.float64).repeat(weights, axis=0))
    assert_allclose(ours.components_, theirs.components_, atol=tolerance)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, tolerance)
    assert_allclose(ours.explained_variance_, theirs.explained_variance_, tolerance)


@pytest.mark.parametrize("solver", ["full", "randomized"])
def test_wide_float32_with_one_feature_in_large_units(solver):
    X = low_rank_plus_noise(60, 500).astype(np.float32)
    X[:, 0] *= 1e5
    theirs = decomposition.PCA(3, svd_solver="full").fit(X.astype(np.float64))
    assert_same_fit(PCA(3, svd_solver=solver, random_state=0).fit(X), theirs, 1e-4)


@pytest.mark.parametrize(("n_components", "solver"), [(None, "auto"), (6, "auto"), (6, "randomized")])
@pytest.mark.parametrize("rank", [0, 2])
def test_wide_input_of_low_rank(n_components, solver, rank):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((30, rank)) @ rng.standard_normal((rank, 400)) + 1).astype(np.float32)
    model = PCA(n_components, whiten=True, svd_solver=solver, random_state=0).fit(X)
    assert_allclose(model.transform(X).std(axis=0, ddof=1), np.arange(model.n_components_) < rank, rtol=1e-4)
    assert_allclose(model.components_ @ model.components_.T, np.eye(n_components or 30), atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "n_passes"),
    [((10**8, 3072), 1), ((60_000, 784), 1), ((500, 100_000), 1), ((12_000, 2500), 7), ((10**6, 20_000), 7)],
)
def test_auto_spends_more_passes_only_where_they_pay(shape, n_passes):
    assert PCA(20).cost(*shape, np.dtype(np.float32)).passes == n_passes


def test_500_rows_of_100_000_features():
    rng = np.random.default_rng(0)
    hidden, axes = correlated(500, 8), np.linalg.qr(rng.standard_normal((100_000, 8)))[0].T
    model = PCA(4).fit(hidden.astype(np.float32) @ axes.astype(np.float32))
    expected = decomposition.PCA(4).fit(hidden)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_allclose(np.abs(model.components_ @ axes.T), np.abs(expected.components_), atol=1e-5)


def test_a_matrix_that_cannot_fit_is_refused_unread():
    with pytest.raises(InputError, match=r"would need .*randomized"):
        PCA(0.9).fit(da.zeros((10**6, 10**6), chunks=(1000, -1)))
