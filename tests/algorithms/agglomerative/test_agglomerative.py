import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from dclust import AgglomerativeClustering, InputError
from dclust.algorithms.agglomerative.linkage import link_rows, uses_matrix
from dclust.kernels.distance.pdist import EUCLIDEAN

LINKAGES = ["single", "complete", "average", "centroid", "ward"]


def tree_of(rows, linkage, **parameters):
    return AgglomerativeClustering(linkage=linkage, **parameters).fit(rows).linkage_matrix_


@settings(max_examples=50)
@given(
    n_rows=st.integers(2, 200),
    n_features=st.integers(1, 20),
    linkage=st.sampled_from(LINKAGES),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_small_trees_are_scipys(n_rows, n_features, linkage, dtype):
    rows = np.random.default_rng(n_rows).normal(size=(n_rows, n_features)).astype(dtype)
    np.testing.assert_allclose(tree_of(rows, linkage), hierarchy.linkage(rows, linkage), rtol=1e-9)


@pytest.mark.parametrize("linkage", ["single", "centroid", "ward"])
@pytest.mark.parametrize("n_features", [2, 9])
def test_trees_in_linear_memory_are_scipys(linkage, n_features):
    rows = make_blobs(2500, n_features, centers=5, random_state=0)[0]
    rows[::3] += 1e4
    assert not uses_matrix(linkage, *rows.shape)
    np.testing.assert_allclose(tree_of(rows, linkage), hierarchy.linkage(rows, linkage), rtol=1e-7)


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "ward"])
@pytest.mark.parametrize("load", [load_iris, load_digits])
def test_ties_fall_as_in_scipy(linkage, load):
    rows = load().data
    ours, theirs = tree_of(rows, linkage), hierarchy.linkage(rows, linkage)
    np.testing.assert_allclose(hierarchy.cophenet(ours), hierarchy.cophenet(theirs), rtol=1e-9)


@pytest.mark.parametrize("linkage", ["single", "centroid", "ward"])
@pytest.mark.parametrize(
    "rows",
    [
        np.ones((2500, 3)),
        np.random.default_rng(0).integers(0, 6, (2500, 3)).astype(float),
        np.indices((50, 50)).reshape(2, -1).T.astype(float),
        np.arange(2500.0)[:, None] ** 2,
    ],
    ids=["constant", "copies", "lattice", "widening"],
)
def test_each_merge_among_ties_has_its_true_height(linkage, rows):
    tree = tree_of(rows, linkage)
    assert hierarchy.is_valid_linkage(tree)
    if linkage == "single":
        np.testing.assert_allclose(tree[:, 2], hierarchy.linkage(rows, linkage)[:, 2])
        return
    sums, sizes = list(rows), [1] * len(rows)
    for a, b, height in zip(*tree[:, :2].astype(int).T, tree[:, 2], strict=True):
        factor = 2 / (1 / sizes[a] + 1 / sizes[b]) if linkage == "ward" else 1
        assert height**2 == pytest.approx(factor * ((sums[a] / sizes[a] - sums[b] / sizes[b]) ** 2).sum())
        sums.append(sums[a] + sums[b])
        sizes.append(sizes[a] + sizes[b])


@pytest.mark.parametrize("metric", ["cityblock", "cosine"])
@pytest.mark.parametrize(("linkage", "n_rows"), [("single", 2100), ("complete", 300), ("average", 300)])
def test_other_metrics(metric, linkage, n_rows):
    rows = np.random.default_rng(0).normal(size=(n_rows, 5))
    expected = hierarchy.linkage(rows, linkage, metric)
    model = AgglomerativeClustering(6, linkage=linkage, metric=metric).fit(rows)
    np.testing.assert_allclose(model.linkage_matrix_, expected, rtol=1e-8)
    np.testing.assert_allclose(
        tree_of(squareform(pdist(rows, metric)), linkage, metric="precomputed"), expected
    )
    new = np.random.default_rng(1).normal(size=(200, 5)).astype(np.float32)
    np.testing.assert_array_equal(model.predict(new), model.labels_[cdist(new, rows, metric).argmin(axis=1)])


@pytest.mark.parametrize("linkage", LINKAGES)
def test_cuts(linkage):
    rows = np.random.default_rng(0).normal(size=(200, 6))
    tree = hierarchy.linkage(rows, linkage)
    threshold = np.median(tree[:, 2]) + 1e-6
    labels = AgglomerativeClustering(linkage=linkage, distance_threshold=threshold).fit_predict(rows)
    assert adjusted_rand_score(labels, hierarchy.fcluster(tree, threshold, "distance")) == 1
    ours = AgglomerativeClustering(7, linkage=linkage).fit(rows)
    assert ours.n_clusters_ == 7
    if linkage != "centroid":
        theirs = cluster.AgglomerativeClustering(7, linkage=linkage, compute_distances=True).fit(rows)
        assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
        np.testing.assert_array_equal(ours.children_, np.sort(theirs.children_))
        np.testing.assert_allclose(ours.distances_, theirs.distances_)


def test_ward_on_digits():
    rows, truth = load_digits(return_X_y=True)
    labels = AgglomerativeClustering(10).fit_predict(rows)
    assert adjusted_rand_score(truth, labels) == pytest.approx(0.794, abs=5e-4)
    assert silhouette_score(rows, labels) == pytest.approx(0.178, abs=5e-4)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("n_rows", [60, 2010])
def test_sizes_are_repeats(linkage, n_rows):
    rng = np.random.default_rng(0)
    rows, sizes = rng.normal(size=(n_rows, 3)), rng.choice([1, 1, 1, 3], n_rows)
    expected = hierarchy.linkage(rows.repeat(sizes, axis=0), linkage)[1 - n_rows :, 2]
    np.testing.assert_allclose(link_rows(rows, sizes.astype(float), linkage, EUCLIDEAN).heights, expected)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_units_change_only_the_heights(scale):
    rows = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(tree_of(rows * scale, "ward") / [1, 1, scale, 1], tree_of(rows, "ward"))


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({"n_clusters": 2, "distance_threshold": 1}, np.eye(3), "not both"),
        ({"metric": "cosine"}, np.eye(3), "needs metric='euclidean'"),
        ({"n_clusters": 4}, np.eye(3), "n_samples=3"),
        ({"n_clusters": 3, "n_landmarks": 2}, np.eye(5), "at least n_clusters=3"),
        ({"metric": "precomputed", "linkage": "single"}, np.tri(3), r"symmetric, but \[0, 1\] is 0"),
    ],
)
def test_refusals(parameters, rows, message):
    with pytest.raises(InputError, match=message):
        AgglomerativeClustering(**parameters).fit(rows)
