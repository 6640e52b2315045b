import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans as Oracle

import dclust
from dclust.engine.context import using
from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.kernels.centres.ledger import Ledger
from dclust.kernels.centres.nearest import Centres


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(seed=st.integers(0, 10_000), n_features=st.integers(1, 70), weighted=st.booleans())
def test_sums_are_the_same_whatever_was_entered_before(dtype, seed, n_features, weighted):
    rng = np.random.default_rng(seed)
    rows = (rng.standard_cauchy((300, n_features)) * 10.0 ** rng.integers(-20, 20)).astype(dtype)
    weights = rng.exponential(size=300) ** 8 * (rng.random(300) < 0.9) if weighted else None
    labels, anchors = rng.integers(7, size=300, dtype=np.int32), rows[:8].astype(np.float64)
    ledger = Ledger.empty(300, anchors)
    for share in (0, 0.01, 0.5, 0, 0.05, 1):
        labels = np.where(rng.random(300) < share, rng.integers(7, size=300, dtype=np.int32), labels)
        anchors[rng.integers(8)] = rows[rng.integers(300)]
        centres = anchors * rng.uniform(0.9, 1.1, anchors.shape)
        sums = ledger.sums(rows, weights, labels, anchors, centres)
        np.testing.assert_array_equal(
            sums, Ledger.empty(300, anchors).sums(rows, weights, labels, anchors, centres)
        )

        direct = cluster_sums(rows, weights, labels, centres)
        largest = np.sqrt(direct[:, -1] * direct[:, -2])
        assert (np.abs(sums - direct)[:, :-2].max(axis=1) <= 1e-12 * largest).all()
        np.testing.assert_allclose(sums[:, -2:], direct[:, -2:], rtol=1e-11)


def test_a_long_fit_matches_scikit_learn_with_or_without_kept_blocks():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 50)) + rng.normal(0, 0.3, (6, 50))[rng.integers(6, size=6000)]
    settings = {"init": rows[:6], "n_init": 1, "tol": 0}
    model, oracle = dclust.KMeans(6, **settings).fit(rows), Oracle(6, **settings).fit(rows)
    assert model.n_iter_ > 10
    np.testing.assert_array_equal(model.labels_, oracle.labels_)
    np.testing.assert_allclose(model.cluster_centers_, oracle.cluster_centers_, atol=1e-12)
    assert model.inertia_ == pytest.approx(oracle.inertia_, rel=1e-12)
    with using(memory_limit=1):
        streamed = dclust.KMeans(6, **settings).fit(rows)
    np.testing.assert_array_equal(streamed.cluster_centers_, model.cluster_centers_)
    np.testing.assert_array_equal(streamed.inertias_, model.inertias_)


def test_an_anchor_follows_a_centre_that_leaves_its_reach():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 5)) + 1e7 * rng.integers(2, size=(400, 1))
    centres, cache = Centres(np.outer([0, 0.8e7], np.ones(5)), rows.dtype), {}
    for points in (centres.points, np.outer([0.1, 1e7], np.ones(5))):
        centres = centres.moved_to(points)
        centres.anchor(np.full(2, 10.0))
        direct = cluster_sums(rows, None, centres.labels(rows), points)
        np.testing.assert_allclose(centres.sums(rows, None, cache), direct, rtol=1e-10)


@pytest.mark.parametrize(("n_init", "n_opened"), [(1, 1), (3, 3), (10, 0)])
def test_ledgers_are_opened_once_or_not_at_all(n_init, n_opened, monkeypatch):
    opened, empty = [], Ledger.empty
    monkeypatch.setattr(Ledger, "empty", lambda *given: opened.append(1) or empty(*given))
    monkeypatch.setattr("dclust.kernels.centres.nearest._CACHE_FLOOR_BYTES", 0)
    rows = np.random.default_rng(0).normal(size=(1000, 50))
    dclust.KMeans(6, init="random", n_init=n_init, random_state=0).fit(rows)
    assert len(opened) == n_opened


def test_in_a_full_cache_ledgers_make_way_before_bounds():
    rows, cache = np.random.default_rng(0).normal(size=(20_000, 50)), {}
    for start in range(10):
        centres = Centres(rows[start : start + 6], rows.dtype)
        centres.anchor(np.ones(6))
        centres.sums(rows, None, cache)
    assert [each.ledger is not None for each in cache.values()] == [False] * 8 + [True] * 2
