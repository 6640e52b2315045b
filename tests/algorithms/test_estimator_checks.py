"""Every registered algorithm follows scikit-learn's estimator checks."""

import warnings

import pytest
from sklearn.utils.estimator_checks import check_estimator

import dclust
from dclust.algorithms.registry import ALGORITHMS

# Parameters for the checks' tiny data, where the defaults do not suit it.
PARAMETERS = {
    "log": {"offset": 100},
    "isodata": {"expected_clusters": 3},
    "som": {"shape": 3},
    "tsne": {"perplexity": 2, "max_iter": 250},
}

# The checks that an algorithm cannot meet, each with the reason.
RANDOM_STARTS = {
    "check_sample_weight_equivalence_on_dense_data": "repeats change the draws, as in scikit-learn"
}
EXPECTED_FAILURES = {
    "kmeans": RANDOM_STARTS,
    "minibatch_kmeans": RANDOM_STARTS,
    "isodata": RANDOM_STARTS,
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_estimator_checks(name):
    estimator = getattr(dclust, ALGORITHMS[name])(**PARAMETERS.get(name, {}))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES.get(name), on_skip=None)
