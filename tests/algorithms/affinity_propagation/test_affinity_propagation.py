import json

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn import cluster
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, euclidean_distances, silhouette_score

from dclust import AffinityPropagation, DclustWarning, InputError, run

BLOBS, TRUTH = make_blobs(300, centers=[[1, 1], [-1, -1], [1, -1]], cluster_std=0.5, random_state=0)


def assert_same_as_scikit_learn(rows, **parameters):
    ours = AffinityPropagation(random_state=0, **parameters).fit(rows)
    theirs = cluster.AffinityPropagation(random_state=0, **parameters).fit(rows)
    np.testing.assert_array_equal(ours.cluster_centers_indices_, theirs.cluster_centers_indices_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    return ours, theirs


def test_three_blobs():
    model, _ = assert_same_as_scikit_learn(BLOBS, preference=-50)
    assert (model.n_clusters_, model.converged_) == (3, True)
    assert adjusted_rand_score(TRUTH, model.labels_) == pytest.approx(0.912, abs=1e-3)
    assert silhouette_score(BLOBS, model.labels_, metric="sqeuclidean") == pytest.approx(0.753, abs=1e-3)
    np.testing.assert_array_equal(model.cluster_centers_, BLOBS[model.cluster_centers_indices_])
    np.testing.assert_array_equal(model.predict(BLOBS), model.labels_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_digits_on_any_number_of_threads(dtype):
    rows, truth = load_digits(return_X_y=True)
    model = AffinityPropagation(random_state=0).fit(rows.astype(dtype))
    assert model.n_clusters_ == 103
    assert adjusted_rand_score(truth, model.labels_) == pytest.approx(0.175, abs=1e-3)
    assert silhouette_score(rows, model.labels_) == pytest.approx(0.115, abs=1e-3)
    with dask.config.set(num_workers=5):
        again = AffinityPropagation(random_state=0).fit(rows.astype(dtype))
    np.testing.assert_array_equal(again.labels_, model.labels_)


@pytest.mark.parametrize("n_rows", [15, 16, 33, 129, 200])
@pytest.mark.parametrize("damping", [0.5, 0.9])
def test_iterations_match_scikit_learn(n_rows, damping):
    rows = np.random.default_rng(n_rows).normal(size=(n_rows, 4))
    ours, theirs = assert_same_as_scikit_learn(rows, damping=damping)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.preference_ == pytest.approx(np.median(theirs.affinity_matrix_ * (1 - np.eye(n_rows))))


def test_iris_matches_scikit_learn():
    assert_same_as_scikit_learn(load_iris().data)


def test_a_preference_for_each_row_and_asymmetric_similarities():
    rng = np.random.default_rng(0)
    assert_same_as_scikit_learn(BLOBS, preference=rng.uniform(-60, -10, 300))
    similarities = -euclidean_distances(BLOBS) * rng.uniform(1, 2, (300, 1))
    untouched = similarities.copy()
    model, _ = assert_same_as_scikit_learn(similarities, affinity="precomputed", damping=0.7)
    np.testing.assert_array_equal(similarities, untouched)
    with pytest.raises(InputError, match="precomputed"):
        model.predict(similarities)
    with pytest.raises(InputError, match=r"is \(300,\)"):
        AffinityPropagation(preference=[-1, -2]).fit(BLOBS)
    with pytest.raises(InputError, match="array of numbers"):
        AffinityPropagation(preference=[[-1, -2], [-3]]).fit(BLOBS)


@pytest.mark.parametrize(("factor", "offset"), [(1e-25, 0), (1e25, 0), (1, 1000)])
def test_units_change_no_label(factor, offset):
    expected = AffinityPropagation(damping=0.9, random_state=0).fit_predict(BLOBS)
    rows = (BLOBS * factor + offset).astype(np.float32)
    np.testing.assert_array_equal(
        AffinityPropagation(damping=0.9, random_state=0).fit_predict(rows), expected
    )


def test_copies_of_a_row_converge_and_count():
    rows = np.repeat([[0.0], [1], [2], [50], [51]], [30, 1, 1, 2, 40], axis=0)
    model = AffinityPropagation(preference=-100, random_state=0).fit(rows)
    assert model.converged_
    assert model.cluster_centers_.ravel().tolist() == [0, 51]


@pytest.mark.parametrize(
    ("rows", "preference", "expected"),
    [(np.ones((1, 2)), None, 1), (np.ones((9, 2)), None, 1), (np.eye(4), -1, 4), (np.eye(4), -3, 1)],
)
def test_rows_that_are_all_alike(rows, preference, expected):
    assert AffinityPropagation(preference=preference).fit(rows).n_clusters_ == expected


def test_no_exemplar_makes_every_row_noise():
    with pytest.warns(DclustWarning, match="every row is labelled -1"):
        model = AffinityPropagation(preference=-1000, damping=0.9, max_iter=1).fit(BLOBS)
    assert (model.n_clusters_, model.converged_) == (0, False)
    assert set(model.labels_) == set(model.predict(BLOBS)) == {-1}


def test_a_worker_that_does_not_converge_warns_the_client(client):
    with pytest.warns(DclustWarning, match="did not converge in max_iter=12"):
        model = AffinityPropagation(max_iter=12).fit(da.from_array(BLOBS, chunks=(100, 2)))
    assert (model.converged_, model.n_iter_) == (False, 12)


def test_landmarks_take_a_preference_in_the_units_of_all_the_rows():
    rows, truth = make_blobs(20_000, centers=10 * np.eye(4), random_state=0)
    model = AffinityPropagation(preference=-50_000, damping=0.8, n_landmarks=100, random_state=0).fit(rows)
    assert model.approximate_
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_ten_million_rows_are_refused():
    with pytest.raises(InputError, match=r"PiB of memory.*n_landmarks="):
        AffinityPropagation().fit(da.zeros((10**7, 4), chunks=(10**5, 4)))


def test_not_converging_reaches_the_record_of_a_run(client, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=BLOBS)
    job = {
        "input": {"store": str(tmp_path / "in.zarr")},
        "step": [{"use": "affinity_propagation", "max_iter": 12}],
        "output": {"store": str(tmp_path / "out")},
    }
    with pytest.warns(DclustWarning, match="did not converge"):
        run(job, client=client)
    record = json.loads((tmp_path / "out/latest/run.json").read_text())
    assert record["steps"][0]["converged"] is False
    assert "did not converge" in record["warnings"][0]
