import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from dclust.report.estimates import estimates


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_silhouette_is_that_of_the_sample_without_its_noise(metric):
    rng = np.random.default_rng(0)
    labels = np.r_[rng.choice([-1, 0, 3, 4], 400), 9]
    rows = rng.normal(size=(len(labels), 5)) + rng.normal(size=(10, 5))[labels]
    rows[:6], rows[6:12] = 0, rows[12]
    found = estimates({"rows": rows, "labels": labels, "distance": np.ones(len(rows))}, metric, 4, False)
    expected = silhouette_score(rows[labels >= 0], labels[labels >= 0], metric=metric)
    assert found["silhouette"] == pytest.approx(expected, abs=1e-8)
