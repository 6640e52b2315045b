import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from dclust import (
    PCA,
    InputError,
    LogTransformer,
    MinMaxScaler,
    Normalizer,
    QuantileClipper,
    StandardScaler,
    open_table,
)
from dclust.algorithms.preprocessing.affine import fit_together, n_sharing
from dclust.data.table.from_arrays import as_table
from dclust.engine.driver import drive


def in_mixed_units(n_rows, n_features):
    rng = np.random.default_rng(n_rows)
    rows = rng.standard_normal((n_rows, n_features)) @ rng.standard_normal((n_features, n_features))
    return (rows + 5) * 10.0 ** rng.integers(-3, 4, n_features)


@given(st.integers(2, 3000), st.integers(1, 300), st.booleans(), st.booleans(), st.booleans())
def test_standard_scaler_matches_scikit_learn(n_rows, n_features, with_mean, with_std, weighted):
    X = in_mixed_units(n_rows, n_features)
    weights = (1 + np.arange(n_rows)) % 3 if weighted else None
    options = {"with_mean": with_mean, "with_std": with_std}
    ours = StandardScaler(**options).fit(X, sample_weight=weights)
    theirs = preprocessing.StandardScaler(**options).fit(X, sample_weight=weights)
    assert ours.n_samples_seen_ == theirs.n_samples_seen_
    assert_allclose(ours.transform(X), theirs.transform(X), rtol=1e-9, atol=1e-8)
    assert_allclose(ours.inverse_transform(ours.transform(X)), X, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_feature_becomes_zero(dtype):
    X = np.c_[np.full(100_000, 1e6 + 0.1), 1e6 + np.arange(100_000) % 2].astype(dtype)
    model = StandardScaler().fit(X)
    assert_allclose(model.scale_, [1, 0.5], rtol=1e-9)
    assert not model.transform(X)[:, 0].any()


@given(st.integers(1, 3000), st.integers(1, 300), st.booleans())
def test_minmax_scaler_matches_scikit_learn(n_rows, n_features, clip):
    X = in_mixed_units(n_rows, n_features)
    ours, theirs = (
        MinMaxScaler((-1, 3), clip=clip).fit(X),
        preprocessing.MinMaxScaler((-1, 3), clip=clip).fit(X),
    )
    for name in ["data_min_", "data_max_", "data_range_", "scale_", "min_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-12)
    assert_allclose(ours.transform(2 * X), theirs.transform(2 * X), rtol=1e-9, atol=1e-9)
    assert_allclose(ours.inverse_transform(ours.transform(X)), X, atol=1e-9)


@given(st.integers(1, 70), st.sampled_from(["l1", "l2", "max"]), st.sampled_from([1, 1e-300, 1e300]))
def test_normalizer_matches_scikit_learn_in_any_unit(n_features, norm, unit):
    X = np.r_[in_mixed_units(20, n_features), np.zeros((1, n_features))]
    assert_allclose(Normalizer(norm).transform(X * unit), preprocessing.normalize(X, norm), rtol=1e-12)


@given(st.integers(1, 500), st.floats(0, 0.4), st.floats(0.6, 1))
def test_clipper_matches_numpy_with_weights_as_repeats(n_rows, lower, upper):
    X, weights = in_mixed_units(n_rows, 3), (1 + np.arange(n_rows)) % 4
    repeated = X.repeat(weights, axis=0)
    expected = repeated.clip(*np.quantile(repeated, [lower, upper], axis=0))
    assert_allclose(QuantileClipper(lower, upper).fit_transform(repeated), expected)
    assert_allclose(QuantileClipper(lower, upper).fit(X, sample_weight=weights).transform(repeated), expected)


def test_clipper_samples_sorted_rows_evenly():
    model = QuantileClipper(0, 0.99).fit(np.linspace(0, 1, 3_000_000, dtype=np.float32)[:, None])
    assert model.approximate_
    assert_allclose(model.transform([[-5], [5]]), [[-5], [0.99]], atol=5e-4)


@pytest.mark.parametrize("offset", [0, 1, 2.5])
def test_log_and_its_inverse(offset):
    X = np.abs(in_mixed_units(50, 4))
    model = LogTransformer(offset).fit(X)
    assert_allclose(model.transform(X), np.log(X + offset))
    assert_allclose(model.inverse_transform(model.transform(X)), X)


def test_rows_without_a_logarithm_are_missing_in_a_table_and_refused_in_an_array(tmp_path):
    X = np.array([[0, 1], [3, -1], [-0.5, 2]])
    zarr.create_array(tmp_path / "x.zarr", data=X, fill_value=np.nan)
    logs = LogTransformer(offset=1).fit_transform(open_table(tmp_path / "x.zarr"))
    assert_array_equal(logs.compute(), [np.log1p(X[0]), [np.nan, np.nan], np.log1p(X[2])])
    with pytest.raises(InputError, match="-1 plus offset=1"):
        LogTransformer(offset=1).fit_transform(X)


@pytest.mark.parametrize(
    "step",
    [MinMaxScaler((1, 1)), QuantileClipper(0.9, 0.1), LogTransformer(np.inf), StandardScaler(copy=False)],
)
def test_refused_parameters(step):
    with pytest.raises(InputError, match=type(step).__name__):
        step.fit(np.eye(3))


@pytest.mark.parametrize("shape", [(20_000, 9), (60, 400)])
@pytest.mark.parametrize(
    "scalers", [[StandardScaler()], [MinMaxScaler()], [StandardScaler(), MinMaxScaler((2, 5))]]
)
def test_scalers_and_pca_share_one_pass(scalers, shape, passes):
    X = in_mixed_units(*shape)
    steps, blocks = clone([*scalers, PCA(4)]), as_table(da.from_array(X, (shape[0] // 6, -1))).blocks
    assert n_sharing([*steps, StandardScaler()]) == len(steps)
    drive(fit_together(steps, blocks))
    assert len(passes) == 1
    assert_allclose(
        make_pipeline(*steps).transform(X), clone(make_pipeline(*steps)).fit_transform(X), atol=1e-9
    )
