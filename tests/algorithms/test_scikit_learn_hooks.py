"""The two private names of scikit-learn that dclust/algorithms/base.py overrides are still in use there."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin

import dclust

MOVED = "scikit-learn no longer reads {}; change the override in dclust/algorithms/base.py."


def test_parameters_are_still_listed_by_get_param_names():
    class Probe(BaseEstimator):
        listed = 1
        _get_param_names = classmethod(lambda cls: ["listed"])

    assert hasattr(BaseEstimator, "_get_param_names"), MOVED.format("_get_param_names")
    assert Probe().get_params() == {"listed": 1}, MOVED.format("_get_param_names")


def test_outputs_are_still_counted_by_n_features_out():
    class Probe(ClassNamePrefixFeaturesOutMixin, BaseEstimator):
        _n_features_out = 1

        def fit(self):
            return self

    try:
        assert Probe().get_feature_names_out().tolist() == ["probe0"]
    except (AttributeError, ValueError):
        pytest.fail(MOVED.format("_n_features_out"))


@pytest.mark.parametrize(
    "estimator",
    [dclust.PCA(0.5), dclust.KMeans(3), dclust.SelfOrganizingMap((2, 3))],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_output_column_has_a_name(estimator):
    width = estimator.fit_transform(np.random.default_rng(0).normal(size=(50, 5))).shape[1]
    prefix = type(estimator).__name__.lower()
    assert estimator.get_feature_names_out().tolist() == [f"{prefix}{number}" for number in range(width)]
