import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import sklearn.metrics as oracle
import sklearn.mixture

import dclust
from dclust import DclustWarning, GaussianMixture, InputError, KMeans, MiniBatchKMeans, choose_k, metrics
from dclust.algorithms.choose_k.choose_k import choice_cost
from dclust.engine.blocks import Blocks
from dclust.engine.context import Observer, using

CRITERIA = ["gap", "elbow", "silhouette", "calinski_harabasz"]
THREE = np.array([[0, 0], [10, 0], [4, 9]])
GRID = 10 * np.indices((5, 3)).reshape(2, -1).T


def blobs(centres, n_each, seed=0):
    rng = np.random.default_rng(seed)
    return np.repeat(centres, n_each, axis=0) + rng.normal(size=(n_each * len(centres), centres.shape[1]))


def kmeans(**parameters):
    return KMeans(random_state=0, **parameters)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_each", [100, 40_000])
def test_every_criterion_finds_three_blobs(criterion, n_each):
    rows, template = blobs(THREE, n_each), kmeans()
    choice = choose_k(template, rows, range(1, 11), criterion)
    assert choice.best_k == choice.best_estimator.n_clusters == 3
    assert not hasattr(template, "n_features_in_")
    table = json.loads(json.dumps(choice.table, allow_nan=False))
    assert [row["k"] for row in table] == list(range(1, 11))
    assert table[0]["inertia"] == pytest.approx(rows.var(axis=0).sum() * len(rows))
    assert table[2]["inertia"] == pytest.approx(choice.best_estimator.inertia_, rel=1e-4)
    assert choice.best_estimator.converged_
    np.testing.assert_array_equal(choice.best_estimator.labels_, choice.best_estimator.predict(rows))


@pytest.mark.parametrize("criterion", ["gap", "silhouette"])
@pytest.mark.parametrize("n_each", [60, 3000])
def test_a_grid_of_fifteen_blobs(criterion, n_each):
    assert choose_k(kmeans(), blobs(GRID, n_each), criterion=criterion).best_k == 15


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("shape", [(500, 2), (400, 5), (30_000, 3)])
def test_the_gap_tells_blobs_from_a_box_in_any_units(scale, shape):
    box = np.random.default_rng(0).uniform(size=shape)
    assert choose_k(kmeans(), scale * box, range(1, 9)).best_k == 1
    assert choose_k(kmeans(), scale * blobs(THREE, shape[0] // 3), range(1, 9)).best_k == 3


def test_the_gap_finds_no_clusters_in_a_slanting_box():
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, [20, 3, 1], size=(500, 3)) @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    assert choose_k(kmeans(), rows, range(1, 9)).best_k == 1


def test_scores_are_the_metrics_of_the_fits():
    rows = blobs(THREE, 100)
    for name in ("silhouette", "calinski_harabasz"):
        choice = choose_k(kmeans(), rows, [3, 1, 2], name)
        assert choice.table[0]["score"] is None
        expected = getattr(oracle, f"{name}_score")(rows, choice.best_estimator.labels_)
        assert choice.table[2]["score"] == pytest.approx(expected)


@pytest.mark.parametrize("criterion", ["bic", *CRITERIA])
def test_every_criterion_finds_three_components(criterion):
    rows = blobs(THREE, 100)
    choice = choose_k(GaussianMixture(random_state=0), rows, range(1, 6), criterion)
    assert choice.best_k == choice.best_estimator.n_components == 3
    if criterion == "bic":
        expected = sklearn.mixture.GaussianMixture(3, random_state=0).fit(rows).bic(rows)
        assert choice.table[2]["score"] == pytest.approx(expected, rel=1e-5)


def test_the_elbow_looks_beyond_both_ends():
    rows = blobs(THREE, 100)
    j2, j3, j4 = np.sqrt([row["inertia"] for row in choose_k(kmeans(), rows, [2, 3, 4], "elbow").table])
    (row,) = choose_k(kmeans(), rows, [3], "elbow").table
    assert row["score"] == pytest.approx((j3 - j4) / (j2 - j3), rel=0.2)
    assert choose_k(kmeans(), blobs(GRID, 40), range(5, 26, 5), "elbow").best_k == 15


@pytest.mark.parametrize("criterion", ["gap", "elbow"])
def test_rows_of_no_weight_make_no_cluster(criterion):
    rows = blobs(np.vstack([THREE, [[80, 80]]]), 100)
    weights = np.repeat([1, 2, 3, 0], 100)
    choice = choose_k(kmeans(), rows, range(1, 8), criterion, sample_weight=weights)
    assert choice.best_k == 3
    repeated = (np.repeat(each, weights, axis=0) for each in (rows, choice.best_estimator.labels_))
    assert choice.table[2]["inertia"] == pytest.approx(metrics.inertia(*repeated))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_cosine_counts_directions(criterion):
    rows = blobs(20 * np.eye(3), 100) * np.random.default_rng(1).lognormal(0, 2, (300, 1))
    rows[0] = 0
    assert choose_k(kmeans(metric="cosine"), rows, range(1, 7), criterion).best_k == 3


@pytest.mark.parametrize("estimator", [kmeans(init="k-means++", n_init=3), MiniBatchKMeans(random_state=0)])
def test_other_estimators_keep_their_parameters_and_feature_names(estimator):
    frame = pd.DataFrame(blobs(THREE, 100), columns=["a", "b"])
    best = choose_k(estimator, frame, range(2, 6), "silhouette").best_estimator
    assert best.get_params() == estimator.get_params() | {"n_clusters": 3}
    assert list(best.feature_names_in_) == ["a", "b"]


@pytest.mark.parametrize("criterion", ["gap", "silhouette"])
def test_candidates_share_passes_and_a_cluster_gives_the_same_curve(criterion, client):
    class Counter(Observer):
        passes = 0

        def run_pass(self, name, compute):
            self.passes += 1
            return compute()

    rows, counter = da.from_array(blobs(THREE, 30_000).astype(np.float32), (20_000, 2)), Counter()
    with using(observer=counter):
        choice = choose_k(kmeans(), rows, range(1, 9), criterion)
    assert counter.passes <= min(6, choice_cost(kmeans(), Blocks.of(rows), range(1, 9), criterion).passes)
    with using(client=None):
        assert choice.table == choose_k(kmeans(), rows, range(1, 9), criterion).table
    assert np.bincount(choice.best_estimator.labels_.compute()) == pytest.approx([30_000] * 3, abs=5)


@pytest.mark.filterwarnings("error::dclust.DclustWarning")
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_only_the_chosen_candidate_warns(init):
    rows, estimator = np.repeat(THREE, 10, axis=0), KMeans(init=init, random_state=0)
    assert choose_k(estimator, rows, range(2, 7), "silhouette").best_k == 3
    with pytest.warns(DclustWarning) as caught:
        assert choose_k(estimator, rows, range(4, 7), "silhouette").best_k == 4
    assert [str(warning.message).partition(" clusters")[0].partition(",")[0] for warning in caught] == [
        "Only 3 of n_clusters=4",
        "The best k may lie below the range 4 to 6",
    ]


def test_few_distinct_rows():
    for criterion in CRITERIA:
        assert choose_k(kmeans(), np.repeat(THREE, 10, axis=0), range(1, 7), criterion).best_k == 3
    assert choose_k(kmeans(), np.ones((30, 2)), range(1, 7)).best_k == 1
    with pytest.warns(DclustWarning, match="undefined at every k"):
        assert choose_k(kmeans(), np.ones((30, 2)), range(2, 7), "silhouette").best_k == 2


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (sklearn.cluster.KMeans(), {}, "needs a dclust clusterer"),
        (dclust.PCA(), {}, "needs a dclust clusterer"),
        (KMeans(), {"criterion": "bic"}, "needs a likelihood"),
        (KMeans(), {"criterion": "knee"}, "criterion must be one of"),
        (KMeans(), {"k": 5}, "k must hold integers"),
        (KMeans(), {"k": range(5)}, "k must hold integers"),
        (KMeans(), {"k": range(1, 10**12)}, "more than 1,000 candidates"),
        (KMeans(), {"k": [2, 40]}, "more than the usable rows"),
    ],
)
def test_bad_input_is_named(estimator, options, message):
    with pytest.raises(InputError, match=message):
        choose_k(estimator, blobs(THREE, 10), **options)
