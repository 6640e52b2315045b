import numpy as np
import pytest
from scipy.sparse import csgraph
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

from dclust import DclustWarning, InputError, SpectralClustering

pytestmark = pytest.mark.filterwarnings("error::dclust.DclustWarning")


def spirals(n_each=104):
    """Three arms, whose rows lie farther apart toward the outside."""
    turn = np.sqrt(np.linspace(0.02, 1, n_each)) ** 1.5 * 2 * np.pi
    arms = [(turn + 1.5) * np.exp(1j * (turn + phase)) for phase in 2 * np.pi * np.arange(3) / 3]
    return np.concatenate(arms).view(float).reshape(-1, 2), np.arange(3).repeat(n_each)


def laplacian_eigenvalues(affinity, count):
    return np.linalg.eigvalsh(csgraph.laplacian(affinity, normed=True))[:count]


@pytest.mark.parametrize("scale", [1e-6, 1, 100, 1e9])
@pytest.mark.parametrize(
    "data",
    [
        spirals(),
        make_moons(600, noise=0.05, random_state=0),
        make_circles(500, factor=0.5, noise=0.05, random_state=0),
        make_blobs(400, 30, centers=5, random_state=0),
    ],
    ids=["spirals", "moons", "circles", "blobs"],
)
def test_the_default_bandwidth_comes_from_the_data(data, scale):
    rows, truth = data
    labels = SpectralClustering(truth.max() + 1, random_state=0).fit_predict(rows * scale)
    assert adjusted_rand_score(truth, labels) >= 0.99


def test_stragglers_do_not_take_a_cluster():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 4, 1200)
    heavy_tailed = rng.standard_t(3, (1200, 5)) + rng.normal(0, 5, (4, 5))[truth], truth
    uneven = make_blobs(1500, cluster_std=[1, 2.5, 0.5], random_state=170)
    for rows, truth in (heavy_tailed, uneven):
        labels = SpectralClustering(truth.max() + 1, random_state=0).fit_predict(rows)
        assert adjusted_rand_score(truth, labels) > 0.9


def test_digits():
    rows, truth = load_digits(return_X_y=True)
    labels = SpectralClustering(10, affinity="nearest_neighbors", random_state=0).fit_predict(rows)
    assert adjusted_rand_score(truth, labels) == pytest.approx(0.757, abs=0.02)
    assert silhouette_score(rows, labels) == pytest.approx(0.183, abs=0.02)


SHAPES = {
    "few rows": np.random.default_rng(0).normal(size=(80, 3)),
    "cloud": np.random.default_rng(0).normal(size=(900, 12)),
    "curve": np.random.default_rng(0).normal(0, 0.1, (1500, 2)) + np.arange(1500)[:, None],
    "parts": make_blobs(900, 4, centers=3, random_state=0)[0],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [4, 20])
def test_eigenvalues_are_those_of_the_laplacian(shape, count):
    rows = SHAPES[shape]
    model = SpectralClustering(count, affinity="nearest_neighbors", random_state=0).fit(rows)
    graph = kneighbors_graph(rows, 10, include_self=True).toarray()
    np.testing.assert_allclose(model.eigenvalues_, laplacian_eigenvalues(graph + graph.T, count), 1e-3, 1e-9)
    model = SpectralClustering(count, gamma=0.5, random_state=0).fit(rows)
    expected = laplacian_eigenvalues(rbf_kernel(rows, gamma=0.5), count)
    np.testing.assert_allclose(model.eigenvalues_, expected, 1e-3, 1e-8)
    assert model.converged_


@pytest.mark.parametrize("assign_labels", ["kmeans", "cluster_qr"])
def test_labels_are_scikit_learns(assign_labels):
    rows = make_blobs(700, 3, centers=4, cluster_std=2.5, random_state=1)[0]
    shared = {"n_clusters": 4, "assign_labels": assign_labels, "random_state": 0}
    expected = cluster.SpectralClustering(gamma=0.1, **shared).fit_predict(rows)
    assert adjusted_rand_score(expected, SpectralClustering(gamma=0.1, **shared).fit_predict(rows)) > 0.99
    given = SpectralClustering(affinity="precomputed", **shared).fit_predict(rbf_kernel(rows, gamma=0.1))
    assert adjusted_rand_score(expected, given) > 0.99


@pytest.mark.parametrize("n_rows", [150, 900])
def test_an_outlier_joins_its_nearest_cluster(n_rows):
    rows, truth = make_blobs(n_rows, centers=[[0, 0], [8, 0], [16, 0]], random_state=0)
    labels = SpectralClustering(3, random_state=0).fit_predict([*rows, [-1e4, 0], [1e4, 0]])
    assert adjusted_rand_score([*truth, 0, 2], labels) > 0.99
    assert labels[-2:].tolist() == [labels[truth.argmin()], labels[truth.argmax()]]


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "precomputed"])
def test_more_parts_than_clusters(affinity):
    rows, truth = make_blobs(600, 20, centers=30, cluster_std=0.1, random_state=0)
    with pytest.warns(DclustWarning, match="more than 3 unconnected parts"):
        model = SpectralClustering(3, affinity=affinity, random_state=0).fit(
            rbf_kernel(rows, gamma=1) if affinity == "precomputed" else rows
        )
    assert model.n_clusters_ == 3
    assert len(set(zip(truth, model.labels_, strict=True))) == 30


def test_a_gamma_that_cuts_every_tie_is_reported():
    rows, truth = make_blobs(300, 10, cluster_std=30, center_box=(-300, 300), random_state=0)
    with pytest.warns(DclustWarning, match="gamma=1 is so large"):
        labels = SpectralClustering(3, gamma=1, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(truth, labels) > 0.9


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_landmarks(affinity):
    rows, truth = make_moons(6000, noise=0.05, random_state=0)
    model = SpectralClustering(2, affinity=affinity, n_landmarks=300, random_state=0).fit(rows)
    assert model.approximate_
    assert adjusted_rand_score(truth, model.labels_) > 0.99


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"affinity": "nearest_neighbors", "gamma": 1, "n_neighbors": 3}, "gamma=1 does not apply"),
        ({"n_neighbors": 3}, "n_neighbors=3 does not apply"),
        ({"affinity": "nearest_neighbors"}, "n_neighbors=10 is more than"),
        ({"n_components": 6}, "n_components=6 is more than"),
        ({"assign_labels": "cluster_qr", "n_init": 2}, "takes neither"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(InputError, match=message):
        SpectralClustering(2, **parameters).fit(np.eye(5))
