import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from dclust import GaussianMixture
from dclust.engine.context import using


def parallel_groups(n_rows, n_features, k, seed=0):
    """Eight deviations apart, and thirty long."""
    truth = np.arange(n_rows) % k
    rows = np.random.default_rng(seed).standard_normal((n_rows, n_features))
    rows[:, 0] *= 30
    rows[:, 1] += 8 * truth
    return rows, truth


def agreement(rows, truth, seed, kind="full"):
    model = GaussianMixture(truth.max() + 1, covariance_type=kind, random_state=seed)
    return adjusted_rand_score(truth, model.fit_predict(rows))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("unit", [1e-4, 0.1, 1, 1e4])
def test_parallel_groups_are_found_in_any_units(kind, unit):
    rows, truth = parallel_groups(900, 2, 3)
    assert agreement(rows * [unit, 1], truth, 0, kind) > 0.99


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("n_rows", [2000, 40_000])
def test_parallel_groups_are_found_at_a_slant(kind, n_rows):
    rows, truth = parallel_groups(n_rows, 5, 5)
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((5, 5)))[0]
    assert agreement((rows @ rotation).astype(np.float32), truth, 0, kind) > 0.99


def test_the_search_honours_weights():
    rows, truth = parallel_groups(900, 2, 3)
    stray = np.random.default_rng(1).normal(0, 30, (900, 2))
    weights = np.r_[np.full(900, 5), np.full(900, 1e-9)]
    model = GaussianMixture(3, random_state=0).fit(np.r_[rows, stray], sample_weight=weights)
    assert adjusted_rand_score(truth, model.labels_[:900]) > 0.99


@pytest.mark.parametrize(
    ("centres", "sizes", "n_noisy"),
    [([[0], [20], [40], [70]], [1200, 300, 300, 100], 1), ([[0, 0], [8, 0], [0, 8], [8, 8]], 300, 3)],
)
def test_standardized_noise_hides_no_group_from_any_seed(centres, sizes, n_noisy):
    truth = np.repeat(np.arange(4), sizes)
    rows = np.c_[np.array(centres)[truth], np.zeros((len(truth), n_noisy))]
    rows += np.random.default_rng(0).standard_normal(rows.shape)
    assert min(agreement(rows / rows.std(axis=0), truth, seed) for seed in range(12)) > 0.99


def test_every_seed_is_as_likely_as_ten_of_scikit_learns_starts():
    rows = load_wine().data
    theirs = mixture.GaussianMixture(3, n_init=10, random_state=1).fit(rows).score(rows)
    for seed in range(5):
        ours = GaussianMixture(3, reg_covar=1e-6, random_state=seed).fit(rows)
        assert ours.score(rows) > theirs - 0.01
        # Fewer rows than features would have any likelihood at all.
        assert np.bincount(ours.labels_).min() > rows.shape[1]


def test_the_search_spends_no_component_on_rare_pixels():
    rows, truth = load_digits(return_X_y=True)
    labels = GaussianMixture(10, random_state=1).fit_predict(rows.astype(np.float32))
    assert np.bincount(labels).min() > 20
    assert adjusted_rand_score(truth, labels) > 0.6


def test_threads_change_nothing():
    rows, fits = parallel_groups(12_000, 30, 3)[0].astype(np.float32), []
    for n_threads in (1, 3):
        with using(client=None), dask.config.set(num_workers=n_threads), threadpool_limits(n_threads):
            fits.append(GaussianMixture(4, random_state=0).fit(rows))
    assert_array_equal(fits[0].covariances_, fits[1].covariances_)


def test_given_means_are_not_searched_away_from():
    rows = parallel_groups(900, 2, 3)[0]
    means = np.array([[-30.0, 8], [0, 8], [30, 8]])
    assert_allclose(GaussianMixture(3, means_init=means, tol=1).fit(rows).means_, means, atol=8)
