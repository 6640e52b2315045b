import dask.array as da
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score, pairwise_kernels

from dclust import DclustWarning, InputError, KernelKMeans

IRIS = load_iris().data
KERNELS = [("rbf", {"gamma": 0.3}), ("poly", {"gamma": 0.1, "degree": 2, "coef0": 3}), ("linear", {})]


def squared_to_centres(kernel, parameters, rows, training, labels):
    """(rows, clusters), from the definition."""
    shares = np.eye(labels.max() + 1)[labels] / np.bincount(labels)
    norms = np.diag(shares.T @ pairwise_kernels(training, metric=kernel, **parameters) @ shares)
    own = np.diag(pairwise_kernels(rows, metric=kernel, **parameters))[:, None]
    return own - 2 * pairwise_kernels(rows, training, metric=kernel, **parameters) @ shares + norms


@pytest.mark.parametrize(("seed", "n_rows"), list(enumerate([500, 500, 500, 500, 2000])))
def test_circles_with_the_default_bandwidth(seed, n_rows):
    rows, truth = make_circles(n_rows, factor=0.5, noise=0.05, random_state=seed)
    assert adjusted_rand_score(truth, KernelKMeans(2, random_state=seed).fit_predict(rows)) >= 0.95


@pytest.mark.parametrize(("kernel", "parameters"), KERNELS)
def test_every_row_is_nearest_its_own_centre(kernel, parameters):
    model = KernelKMeans(5, kernel=kernel, random_state=0, **parameters).fit(IRIS)
    assert (model.n_clusters_, model.converged_, model.approximate_) == (5, True, False)
    squared = squared_to_centres(kernel, parameters, IRIS, IRIS, model.labels_)
    np.testing.assert_array_equal(model.labels_, squared.argmin(axis=1))
    assert model.inertia_ == pytest.approx(squared.min(axis=1).sum())

    new = IRIS + np.random.default_rng(0).normal(0, 0.5, IRIS.shape)
    squared = squared_to_centres(kernel, parameters, new, IRIS, model.labels_)
    np.testing.assert_array_equal(model.predict(new), squared.argmin(axis=1))


def test_the_linear_kernel_is_k_means():
    expected = KMeans(3, n_init=10, random_state=0).fit(IRIS).inertia_
    assert KernelKMeans(3, kernel="linear", random_state=0).fit(IRIS).inertia_ == pytest.approx(
        expected, rel=1e-3
    )


def test_a_precomputed_kernel_gives_the_labels_of_its_rows():
    matrix = pairwise_kernels(IRIS, metric="rbf", gamma=0.3)
    given = KernelKMeans(3, kernel="precomputed", random_state=0).fit(matrix)
    np.testing.assert_array_equal(given.labels_, KernelKMeans(3, gamma=0.3, random_state=0).fit_predict(IRIS))
    with pytest.raises(InputError, match="no rule for new rows"):
        given.predict(matrix)


@pytest.mark.parametrize("factor", [1e-20, 100, 1e20])
def test_the_bandwidth_follows_the_distances(factor):
    rows, truth = make_blobs(300, 5, centers=3, random_state=1)
    model = KernelKMeans(3, random_state=0).fit((rows * factor).astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert 0.005 < model.gamma_ * factor**2 < 1
    assert np.isfinite(model.inertia_)


@pytest.mark.parametrize("seed", [2, 3, 5])
def test_the_rims_of_blobs_stay_with_their_cores(seed):
    rows, truth = make_blobs(600, centers=5, random_state=seed)
    plain = adjusted_rand_score(truth, KMeans(5, n_init=10, random_state=0).fit_predict(rows))
    assert adjusted_rand_score(truth, KernelKMeans(5, random_state=0).fit_predict(rows)) > plain - 0.1


def test_a_kernel_that_ties_no_rows_is_reported():
    with pytest.warns(DclustWarning, match="labels are arbitrary"):
        assert np.isfinite(KernelKMeans(3, gamma=1).fit(IRIS * 100).inertia_)


def test_outliers_do_not_take_a_cluster():
    rows, truth = make_blobs(600, centers=[[0, 0], [7, 0], [0, 7]], random_state=0)
    outliers = [[40, 40], [40.1, 40], [-50, 0], [-50, 0.1]]
    labels = KernelKMeans(3, random_state=0).fit_predict(np.vstack([rows, outliers]))
    assert adjusted_rand_score(truth, labels[:600]) > 0.9


def test_large_input_goes_through_nystrom_features_on_a_cluster(client):
    rows, truth = make_circles(40_000, factor=0.5, noise=0.05, random_state=0)
    model = KernelKMeans(2, random_state=0).fit(da.from_array(rows, chunks=(10_000, 2)))
    assert (model.approximate_, len(model.points_)) == (True, 500)
    assert adjusted_rand_score(truth, model.labels_.compute()) >= 0.95


@pytest.mark.parametrize(("kernel", "parameters"), KERNELS)
def test_landmarks_come_close_to_the_exact_inertia(kernel, parameters):
    rows = make_blobs(1500, 3, centers=4, center_box=(-4, 4), random_state=0)[0]
    exact = KernelKMeans(4, kernel=kernel, random_state=0, **parameters).fit(rows)
    model = KernelKMeans(4, kernel=kernel, n_landmarks=150, random_state=0, **parameters).fit(rows)
    squared = squared_to_centres(kernel, parameters, rows, rows, model.labels_)
    assert model.inertia_ == pytest.approx(squared[np.arange(1500), model.labels_].sum(), rel=0.01)
    assert model.inertia_ < 1.01 * exact.inertia_


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_distinct", [1, 3])
def test_too_few_distinct_rows(kernel, n_distinct):
    rows = np.eye(3)[:n_distinct].repeat(10, axis=0)
    with pytest.warns(DclustWarning, match=f"Only {n_distinct} of n_clusters=4"):
        model = KernelKMeans(4, kernel=kernel, random_state=0).fit(rows)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({"degree": 2}, IRIS, "has no degree"),
        ({"kernel": "linear", "gamma": 1}, IRIS, "has no gamma"),
        ({"kernel": "poly", "degree": 500}, IRIS, "overflows"),
        ({"kernel": "precomputed"}, np.tri(20), "symmetric"),
        ({"kernel": "precomputed"}, 1 - np.eye(20), "not distances"),
        ({"n_landmarks": 10**6}, da.zeros((10**7, 4), chunks=(10**5, 4)), "memory.*n_landmarks="),
    ],
)
def test_refusals(parameters, rows, message):
    with pytest.raises(InputError, match=message):
        KernelKMeans(**parameters).fit(rows)
