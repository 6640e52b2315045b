import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import mixture

from dclust import GaussianMixture, StandardScaler, choose_k

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")


def far_groups(n_features=2, deviation=0.7):
    rng = np.random.default_rng(n_features)
    centres = np.array([40.3, 120, 200.6])[:, None] + rng.uniform(0, 20, (3, n_features))
    return centres[np.arange(1500) % 3] + deviation * rng.standard_normal((1500, n_features))


STORED = {
    "uint8": lambda rows: rows.round().astype(np.uint8),
    "standardized": lambda rows: StandardScaler().fit_transform(rows.round().astype(np.uint8)),
    "packed": lambda rows: rows.round().astype(np.float32) * np.float32(0.01) + np.float32(273.15),
    "one feature": lambda rows: np.c_[rows[:, 0].round(), rows[:, 1:]],
}


@pytest.mark.parametrize(
    ("stored", "kind", "n_features", "deviation"),
    [(name, "full", 2, 0.7) for name in STORED] + [("uint8", "diag", 4, 0.5), ("packed", "spherical", 3, 1)],
)
def test_bic_counts_the_groups_and_not_the_points_of_the_grid(stored, kind, n_features, deviation):
    rows = STORED[stored](far_groups(n_features, deviation))
    model = GaussianMixture(covariance_type=kind, random_state=0)
    assert choose_k(model, rows, [2, 3, 4, 6, 12], "bic").best_k == 3


def test_each_features_step_is_found_and_added_to_its_variance():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 4, 3000)
    columns = [
        (values.round(), 1),
        (values.round(1) + 0.03, 0.1),
        (values.round().clip(-6.4, 7.7) * 250, 250),
        (rng.random(3000) < 0.005, 1),
        (values > 0, 0),
        (values, 0),
        (rng.choice(rng.normal(size=40), 3000), 0),
    ]
    rows, steps = np.column_stack([column for column, _ in columns]), np.array([step for _, step in columns])
    model = GaussianMixture(covariance_type="diag").fit(rows)
    assert_allclose(model.rounding_, steps**2 / 12)
    assert_allclose(model.covariances_[0], rows.var(axis=0) + steps**2 / 12, rtol=1e-5)


def test_bic_averages_the_log_density_over_each_rows_cell():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 2000).round()
    model = GaussianMixture().fit(rows)
    density = multivariate_normal(model.means_[0], model.covariances_[0])
    assert model.score(rows) == pytest.approx(density.logpdf(rows).mean())
    offsets = (np.arange(20) + 0.5) / 20 - 0.5
    total = np.mean([density.logpdf(rows + np.array([x, y])).sum() for x in offsets for y in offsets])
    assert model.bic(rows) == pytest.approx(-2 * total + 5 * np.log(2000), rel=1e-3)


def test_a_given_reg_covar_is_all_that_is_added():
    rows = far_groups().round()
    ours = GaussianMixture(3, reg_covar=1e-6, random_state=0).fit(rows)
    theirs = mixture.GaussianMixture(3, random_state=0).fit(rows)
    assert_allclose(np.sort(ours.covariances_, axis=None), np.sort(theirs.covariances_, axis=None))
    assert ours.bic(rows) == pytest.approx(theirs.bic(rows))


def test_a_warm_start_keeps_the_rounding():
    rows = far_groups().round()
    model = GaussianMixture(3, warm_start=True, random_state=0).fit(rows)
    first = model.covariances_
    assert_allclose(model.fit(rows).covariances_, first)


def test_a_model_stored_without_its_rounding_predicts_and_scores():
    rows = far_groups().round()
    model = GaussianMixture(3, random_state=0).fit(rows)
    del model.rounding_
    assert_array_equal(model.predict(rows), model.labels_)
    assert model.aic(rows) == pytest.approx(-2 * len(rows) * model.score(rows) + 2 * 17)
