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
    model = getattr(dclust, ALGORITHMS[name])()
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


def test_masked_values_are_not_taken_for_data():
    masked = np.ma.masked_equal(np.where(GROUPS[:, None] == 0, -9999, ROWS), -9999)
    model = dclust.KMeans(2, random_state=0).fit(dclust.open_table(masked))
    np.testing.assert_array_equal(model.labels_ == -2, GROUPS == 0)
    for call in (model.fit, model.predict, lambda X: dclust.metrics.inertia(X, GROUPS)):
        with pytest.raises(InputError, match="X has masked values"):
            call(masked)
    with pytest.raises(InputError, match="sample_weight has masked values"):
        model.fit(ROWS, sample_weight=np.ma.masked_equal(GROUPS, 1))
    assert model.fit(np.ma.masked_invalid(ROWS)).labels_.min() == 0


@pytest.mark.parametrize("lazy_fit", [False, True])
def test_the_features_of_an_xarray_in_memory_are_matched_by_name(lazy_fit):
    array = xr.DataArray(ROWS, {"band": list("abcd")}, ("row", "band"))
    model = dclust.KMeans(3, random_state=0).fit(array.chunk() if lazy_fit else array)
    labels = model.predict(array.sel(band=list("dcba")))
    assert isinstance(labels, np.ndarray)
    np.testing.assert_array_equal(labels, model.labels_)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("name", ["pca", "kmeans", "minibatch_kmeans", "gmm", "spectral"])
def test_a_count_may_be_a_narrow_numpy_integer(name, dtype):
    narrow, plain = (getattr(dclust, ALGORITHMS[name])(k, random_state=0).fit(ROWS) for k in (dtype(3), 3))
    np.testing.assert_array_equal(applied(narrow, ROWS), applied(plain, ROWS))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda X: dclust.KMeans(2, random_state=0).fit(X),
        lambda X: dclust.KMeans(2, init=ROWS[:2]).fit(X),
        lambda X: dclust.MiniBatchKMeans(1, random_state=0).fit(X),
        lambda X: dclust.GaussianMixture(4, random_state=0).fit(X),
        lambda X: dclust.choose_k(dclust.KMeans(random_state=0), X, range(1, 4)),
        lambda X: dclust.metrics.silhouette_score(X, GROUPS),
        lambda X: dclust.metrics.calinski_harabasz_score(X, GROUPS),
        lambda X: dclust.metrics.davies_bouldin_score(X, GROUPS),
    ],
)
def test_squares_beyond_float64_are_refused(call):
    X = ROWS.copy()
    X[-5:], X[-10:-5] = np.finfo(float).min, np.finfo(float).max
    with pytest.raises(InputError, match="overflow"):
        call(X)


def test_a_step_that_leaves_no_row_is_named():
    logs = dclust.LogTransformer().transform(dclust.open_table(xr.DataArray(-abs(ROWS)).chunk()))
    with pytest.raises(InputError, match="log step"):
        dclust.KMeans(3).fit(logs)
    with pytest.raises(InputError, match="cosine"):
        dclust.KMeans(3, metric="cosine").fit(0 * ROWS)
