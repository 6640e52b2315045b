"""Input that invites a useless answer: rounding, inverted matrices, a radius in other units."""

import re

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets, preprocessing
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import dclust
from dclust import DBSCAN, DclustWarning, InputError
from dclust.algorithms.preprocessing.affine import fit_together
from dclust.data.table.from_arrays import as_table
from dclust.engine.driver import drive
from dclust.metrics import silhouette_score

ROWS, TRUTH = datasets.make_blobs(150, centers=[[0, 9], [9, 0], [9, 9]], cluster_std=0.6, random_state=0)
DISTANCES = cdist(ROWS, ROWS)
SIMILARITIES = np.exp(-(DISTANCES**2) / 20)
NOISE = np.random.default_rng(0).standard_normal(len(ROWS))


@pytest.mark.parametrize("column", [1 + 1e-14 * np.sign(NOISE), -3e8 * (1 + 1e-14 * NOISE)])
@pytest.mark.parametrize(
    "steps",
    [
        [dclust.StandardScaler()],
        [dclust.MinMaxScaler()],
        [dclust.PCA(whiten=True)],
        [dclust.StandardScaler(), dclust.MinMaxScaler()],
        [dclust.MinMaxScaler(), dclust.StandardScaler(), dclust.PCA(whiten=True)],
    ],
    ids=str,
)
def test_rounding_is_not_scaled_up(column, steps):
    X = np.c_[ROWS, column]
    drive(fit_together(steps, as_table(X).blocks))
    for step in steps:
        X = step.transform(X)
    assert X[:, 2].std() < 1e-4 < 0.1 < X[:, :2].std(axis=0).min()


def test_a_small_spread_that_is_no_rounding_is_scaled_as_in_scikit_learn():
    X = np.c_[1 + 1e-14 * NOISE, 1 + 1e-12 * NOISE, 1e-14 * NOISE, 1.7e9 + NOISE]
    expected = preprocessing.StandardScaler().fit(X).scale_
    np.testing.assert_allclose(dclust.StandardScaler().fit(X).scale_, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "matrix",
    [
        SIMILARITIES,
        np.abs(ROWS @ ROWS.T),
        SIMILARITIES - np.eye(len(ROWS)),
        (lambda graph: graph.maximum(graph.T).toarray())(kneighbors_graph(ROWS, 25, mode="distance")),
    ],
    ids=["ones on the diagonal", "products", "zeros on the diagonal", "zeros for far rows"],
)
@pytest.mark.parametrize(
    "model", [DBSCAN(), dclust.AgglomerativeClustering(linkage="average"), dclust.TSNE()], ids=str
)
def test_similarities_are_refused_as_distances(model, matrix):
    with pytest.raises(InputError, match="If these are similarities"):
        model.set_params(metric="precomputed").fit(matrix)


TAKING_SIMILARITIES = [
    dclust.SpectralClustering(3, affinity="precomputed", random_state=0),
    dclust.AffinityPropagation(affinity="precomputed", damping=0.9, random_state=0),
    dclust.KernelKMeans(3, kernel="precomputed", random_state=0),
]


@pytest.mark.parametrize("matrix", [DISTANCES, cdist(ROWS, ROWS, "cosine") + 1e-16])
@pytest.mark.parametrize("model", TAKING_SIMILARITIES, ids=str)
def test_distances_are_refused_as_similarities(model, matrix):
    with pytest.raises(InputError, match="distances"):
        model.fit(matrix)


@pytest.mark.parametrize("model", TAKING_SIMILARITIES[:2], ids=str)
def test_a_graph_without_loops_is_no_matrix_of_distances(model):
    assert adjusted_rand_score(TRUTH, model.fit_predict(SIMILARITIES - np.eye(len(ROWS)))) == 1


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "hamming", "chebyshev"])
def test_distances_without_structure_are_accepted(metric):
    rng = np.random.default_rng(0)
    for n_rows, n_features in rng.integers(3, 60, (30, 2)):
        rows = rng.poisson(3, (n_rows, n_features)) + 1
        model = dclust.AgglomerativeClustering(linkage="average", metric="precomputed")
        assert model.fit(cdist(rows, rows, metric)).n_clusters_ == 2


MOONS, SIDES = datasets.make_moons(1000, noise=0.05, random_state=0)
WIDE, GROUPS = datasets.make_blobs(600, 20, centers=5, random_state=0)


@pytest.mark.parametrize(
    ("X", "truth", "parameters", "fault"),
    [
        (ROWS * 1e4, TRUTH, {}, "all rows are noise"),
        (MOONS * 1e6, SIDES, {"metric": "manhattan"}, "all rows are noise"),
        (WIDE, GROUPS, {"min_samples": 20}, "all rows are noise"),
        (np.r_[ROWS, ROWS[[0] * 4]] * 1e4, np.r_[TRUTH, TRUTH[[0] * 4]], {}, "96% of the rows are noise"),
        (DISTANCES * 1e3, TRUTH, {"metric": "precomputed"}, "all rows are noise"),
        (MOONS / 1e3, SIDES, {}, "all rows are in one cluster"),
        (WIDE + 50, GROUPS, {"metric": "cosine"}, "all rows are in one cluster"),
        (ROWS / 1e3, TRUTH, {"metric": "haversine"}, "all rows are in one cluster"),
        (WIDE, GROUPS, {"n_landmarks": 60, "random_state": 0}, "most landmarks"),
    ],
)
def test_a_useless_eps_is_named_with_one_that_works(X, truth, parameters, fault):
    with pytest.warns(DclustWarning, match=fault) as said:
        DBSCAN(**parameters).fit(X)
    eps = float(re.search(r"suggest eps=([^,]+),", str(said[0].message))[1])
    assert adjusted_rand_score(truth, DBSCAN(eps, **parameters).fit_predict(X)) > 0.95


@pytest.mark.parametrize(("n_rows", "batch_size", "max_iter"), [(101, 100, 10), (150, 40, 3), (30, 100, 4)])
def test_mini_batches_take_as_many_steps_as_in_scikit_learn(n_rows, batch_size, max_iter):
    shared = {"batch_size": batch_size, "max_iter": max_iter, "max_no_improvement": None, "random_state": 0}
    ours, theirs = (module.MiniBatchKMeans(8, **shared).fit(ROWS[:n_rows]) for module in (dclust, cluster))
    assert (ours.n_steps_, ours.n_iter_) == (theirs.n_steps_, theirs.n_iter_)


class Annotated:
    """Like AnnData, whose every item is another of its kind, so that NumPy never finds a number."""

    obsm = None

    def __len__(self):
        return 3

    def __getitem__(self, index):
        raise AssertionError("It was walked.")


@pytest.mark.parametrize(
    ("X", "remedy"),
    [
        (Annotated(), "obsm"),
        (sparse.csr_matrix(ROWS), "toarray"),
        (sparse.coo_array(ROWS), "toarray"),
        ({"a": ROWS}, "data frame"),
        (iter(ROWS), "data frame"),
    ],
)
def test_what_is_no_dense_array_is_refused_with_what_to_pass(X, remedy):
    fitted = dclust.KMeans(3).fit(ROWS)
    for call in (fitted.fit, fitted.predict, dclust.open_table, lambda X: silhouette_score(X, TRUTH)):
        with pytest.raises(InputError, match=remedy):
            call(X)
