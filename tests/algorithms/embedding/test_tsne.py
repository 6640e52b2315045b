import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import rel_entr
from sklearn import manifold
from sklearn.datasets import load_iris, make_blobs
from sklearn.neighbors import KNeighborsClassifier

from dclust import TSNE, InputError
from dclust.algorithms.embedding.tsne_descent import exact_gradient

ROWS, TRUTH = make_blobs(200, 10, centers=4, random_state=0)


def separates(embedding, truth=TRUTH):
    return KNeighborsClassifier(10).fit(embedding, truth).score(embedding, truth) == 1


@pytest.mark.parametrize(("n_points", "n_components"), [(3, 1), (33, 2), (100, 3)])
def test_the_gradient_is_the_formula(n_points, n_components):
    rng = np.random.default_rng(0)
    places = rng.normal(size=(n_points, n_components)) * 5
    joint = rng.random((n_points, n_points)) * (1 - np.eye(n_points))
    joint /= joint.sum()
    q = (1 - np.eye(n_points)) / (1 + cdist(places, places, "sqeuclidean"))
    expected = (((joint - q / q.sum()) * q)[:, :, None] * (places[:, None] - places)).sum(axis=1)
    divergence, gradient = exact_gradient(places, sparse.csr_matrix(joint), should_eval_error=True)
    np.testing.assert_allclose(gradient, expected, atol=1e-5 * np.abs(expected).max())
    assert divergence == pytest.approx(joint[q > 0] @ np.log(joint[q > 0] * q.sum() / q[q > 0]), rel=1e-5)


def divergence(rows, embedding):
    from openTSNE.affinity import PerplexityBasedNN

    joint = PerplexityBasedNN(rows, perplexity=30, method="exact").P.toarray()
    q = squareform(1 / (1 + pdist(embedding, "sqeuclidean")))
    return rel_entr(joint, q / q.sum()).sum()


def test_iris_is_embedded_as_well_as_by_scikit_learn():
    """Rounding moves one descent's divergence by 4% either way, so several are averaged.

    Both get the same exact measure, for scikit-learn reports only an estimate.
    """
    ours, theirs = [], []
    for seed in range(5):
        rows = np.random.default_rng(seed).permutation(load_iris().data)
        model = TSNE(random_state=seed).fit(rows)
        ours.append(divergence(rows, model.embedding_))
        theirs.append(divergence(rows, manifold.TSNE(random_state=seed).fit_transform(rows)))
        assert model.kl_divergence_ == pytest.approx(ours[-1], rel=0.01)
        assert manifold.trustworthiness(rows, model.embedding_) > 0.98
    assert np.mean(ours) < 1.05 * np.mean(theirs)


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_components": 1, "method": "fft"},
        {"n_components": 3},
        {"angle": 0.3},
        {"init": "random", "learning_rate": 50},
        {"init": "spectral"},
        {"init": ROWS[:, :2] * 1e-4},
        {"metric": "cosine"},
    ],
)
def test_every_setting_is_used_and_separates_blobs(parameters):
    with dask.config.set(num_workers=1):
        embedding = TSNE(max_iter=500, random_state=0, **parameters).fit_transform(ROWS)
    assert embedding.shape == (200, parameters.get("n_components", 2))
    assert separates(embedding)
    assert not np.array_equal(embedding, TSNE(max_iter=500, random_state=0).fit_transform(ROWS))


def test_precomputed_distances_give_the_embedding_of_their_rows():
    given = TSNE(metric="precomputed", init="random", random_state=0).fit(cdist(ROWS, ROWS))
    plain = TSNE(init="random", random_state=0).fit(ROWS)
    assert given.kl_divergence_ == pytest.approx(plain.kl_divergence_, rel=0.05)
    with pytest.raises(InputError, match="precomputed"):
        given.transform(cdist(ROWS, ROWS))


@pytest.mark.parametrize("factor", [2.0**-80, 2.0**80])
def test_units_do_not_matter(factor):
    rows = ROWS.astype(np.float32)
    expected = TSNE(random_state=0).fit(rows).kl_divergence_
    assert TSNE(random_state=0).fit(rows * factor).kl_divergence_ == pytest.approx(expected, rel=0.05)


def test_threads_change_nothing():
    rows = make_blobs(4200, 4, random_state=0)[0]
    embeddings = []
    for n_threads in (1, 3):
        with dask.config.set(num_workers=n_threads):
            embeddings.append(TSNE(perplexity=3, max_iter=250, random_state=0).fit_transform(rows))
    np.testing.assert_array_equal(*embeddings)


def test_new_rows_are_placed_among_their_neighbours():
    model = TSNE(random_state=0).fit(ROWS[:150])
    np.testing.assert_array_equal(model.transform(ROWS[:150]), model.embedding_)
    classifier = KNeighborsClassifier().fit(model.embedding_, TRUTH[:150])
    assert classifier.score(model.transform(ROWS[150:]), TRUTH[150:]) == 1


def test_landmarks_embed_every_row():
    rows, truth = make_blobs(5000, 10, centers=4, random_state=0)
    model = TSNE(n_landmarks=200, random_state=0)
    assert separates(model.fit_transform(da.from_array(rows, chunks=(1000, 10))).compute(), truth)
    assert model.approximate_


def test_one_feature_and_many_copies():
    rows = np.repeat([[0.0], [1], [5]], 40, axis=0)
    assert separates(TSNE(perplexity=10, random_state=0).fit_transform(rows), rows[:, 0])


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({}, ROWS[:20], r"perplexity \(30.0\) must be less than .* n_samples=20"),
        ({}, np.full((100, 3), 7.0), "constant data"),
        ({"method": "fft", "n_components": 3}, ROWS, "1 or 2"),
        ({"method": "exact", "angle": 0.2}, ROWS, "angle applies only"),
        ({"init": np.zeros((3, 2))}, ROWS, r"is \(200, 2\)"),
        ({"metric": "precomputed"}, -cdist(ROWS, ROWS), "negative"),
        ({}, da.zeros((10**7, 50), chunks=(10**5, 50)), "hours.*n_landmarks="),
    ],
)
def test_refusals(parameters, rows, message):
    with pytest.raises(InputError, match=message):
        TSNE(**parameters).fit(rows)
