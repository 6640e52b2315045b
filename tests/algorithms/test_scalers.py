import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from dclust import PCA, StandardScaler
from dclust.algorithms.affine import fit_together, n_sharing
from dclust.data.arrays import as_table
from dclust.engine.context import Observer, using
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


class PassCounter(Observer):
    n_passes = 0

    def run_pass(self, name, compute):
        self.n_passes += 1
        return compute()


@pytest.mark.parametrize("scalers", [[StandardScaler()], [StandardScaler(with_std=False), StandardScaler()]])
def test_scalers_and_pca_share_one_pass(scalers):
    X = in_mixed_units(20_000, 9)
    steps, blocks = [*scalers, PCA(4)], as_table(da.from_array(X, (3000, 9))).blocks
    assert n_sharing([*steps, StandardScaler()], blocks) == len(steps)
    with using(observer=(counter := PassCounter())):
        drive(fit_together(steps, blocks))
    assert counter.n_passes == 1
    assert_allclose(
        make_pipeline(*steps).transform(X), clone(make_pipeline(*steps)).fit_transform(X), atol=1e-9
    )
