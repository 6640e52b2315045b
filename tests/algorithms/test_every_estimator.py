"""Mistakes and awkward arguments that every estimator must meet alike."""

import numpy as np
import pytest
import xarray as xr
from sklearn.exceptions import NotFittedError

import dclust
from dclust.algorithms.registry import ALGORITHMS
from dclust.errors import InputError

GROUPS = np.arange(90) % 3
ROWS = np.random.default_rng(0).normal(size=(90, 4)) + 10 * np.eye(4)[GROUPS]
WIDER = np.full((90, 500), np.nan)


def applied(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


@pytest.mark.parametrize("name", ["standardize", "pca", "kmeans", "minibatch_kmeans", "gmm", "agglomerative"])
def test_a_failed_fit_leaves_the_estimator_as_it_was(name):
    model = ALGORITHMS[name].load()()
    with pytest.raises(InputError, match="NaN"):
        getattr(model, "partial_fit", model.fit)(WIDER)
    with pytest.raises(NotFittedError):
        applied(model, ROWS)

    before = applied(model.fit(ROWS), ROWS)
    with pytest.raises(InputError, match="NaN"):
        model.fit(WIDER)
    np.testing.assert_array_equal(applied(model, ROWS), before)
    with pytest.raises(ValueError, match="500 features"):
        applied(model, np.ones_like(WIDER))


@pytest.mark.parametrize("change", [{"n_clusters": 5}, {"metric": "manhattan"}])
def test_partial_fit_refuses_a_change_that_it_cannot_honour(change):
    model = dclust.MiniBatchKMeans(3).partial_fit(ROWS).set_params(**change)
    with pytest.raises(InputError, match=next(iter(change))):
        model.partial_fit(ROWS)
