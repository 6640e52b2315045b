import numpy as np
import pytest

import dclust
from benchmarks.data import mixture


@pytest.fixture
def night(write_store, job):
    def run(rows, seed):
        write_store(rows, chunk_rows=10_000)
        steps = "standardize", {"use": "gmm", "n_components": 10}
        return dclust.run(job(*steps, nightly={}, seed=seed, results={"report": False}))

    return run


def new_group(rows, size):
    group = rows.mean(axis=0) + 0.3 * rows.std(axis=0) * np.random.default_rng(0).normal(size=(size, 8))
    group[:, 0] += 6 * rows[:, 0].std()
    return group.astype(rows.dtype)


def test_lucky_starts_change_nothing_but_a_new_group_does(night, output):
    # Ten components can share twenty groups in many ways, and seeds differ by hundredths in likelihood.
    rows = mixture(30_200, 8, 20)
    drifts = [night(rows[: 30_000 + 10 * number], number).drift for number in range(5)]
    assert max(drift["changed_share"] for drift in drifts[1:]) < 0.01

    assert night(np.r_[rows[:30_040], new_group(rows, 300)], 5).drift["new_clusters"]
    labels = dclust.open_result(output)["labels"].values
    assert np.array_equal(labels == labels[-1], np.arange(len(labels)) >= 30_040)
