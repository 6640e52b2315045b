import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics as oracle
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dclust import InputError, KMeans, metrics, open_table
from dclust.metrics import silhouette_pairs

DISTANCES = ["euclidean", "sqeuclidean", "cosine"]


def blobs(seed, n_rows, n_features, n_clusters, spread=3.0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n_rows) ** 2 * n_clusters // n_rows**2)
    rows = spread * rng.normal(size=(n_clusters, n_features))[labels] + rng.normal(size=(n_rows, n_features))
    return rows.astype(dtype), labels


def brute_force(rows, labels, which=slice(None)):
    """Euclidean silhouettes by direct differences, which scikit-learn does not use."""
    codes = np.unique(labels, return_inverse=True)[1]
    sizes, own = np.bincount(codes), codes[which]
    sums = cdist(rows[which], rows) @ np.eye(len(sizes))[codes]
    at = np.arange(len(own)), own
    within = sums[at] / np.maximum(sizes[own] - 1, 1)
    sums[at] = np.inf
    nearest = (sums / sizes).min(axis=1)
    return np.where(sizes[own] > 1, (nearest - within) / np.maximum(nearest, within), 0)


cases = st.builds(
    blobs,
    st.integers(0, 99),
    st.integers(50, 500),
    st.integers(2, 40),
    st.integers(2, 45),
    st.sampled_from([0.0, 1.0, 10.0]),
    st.sampled_from([np.float32, np.float64]),
)


@given(cases, st.sampled_from(DISTANCES), st.sampled_from([str, int]))
def test_silhouettes_match_scikit_learn(case, metric, kind):
    rows, labels = case[0], (3 * case[1] - 1).astype(kind)
    expected = oracle.silhouette_samples(rows.astype(float), labels, metric=metric)
    np.testing.assert_allclose(metrics.silhouette_samples(rows, labels, metric=metric), expected, atol=1e-6)
    assert metrics.silhouette_score(rows, labels, metric=metric) == pytest.approx(expected.mean(), abs=1e-6)


@given(st.integers(0, 99), st.integers(500, 9000), st.integers(1, 20), st.booleans())
def test_dispersion_scores_match_scikit_learn_however_chunked(seed, chunk, width, in_order):
    rows, labels = blobs(seed, 9000, 20, 12, dtype=np.float32 if seed % 2 else np.float64)
    if in_order:
        rows, labels = rows[np.argsort(labels)], np.sort(labels).astype(str)
    lazy = da.from_array(rows, (chunk, width)), da.from_array(labels, 4000)
    rows = rows.astype(float)
    for name in ("calinski_harabasz_score", "davies_bouldin_score"):
        assert getattr(metrics, name)(*lazy) == pytest.approx(getattr(oracle, name)(rows, labels), rel=1e-9)
    expected = sum(rows[labels == c].var(axis=0).sum() * (labels == c).sum() for c in np.unique(labels))
    assert metrics.inertia(*lazy) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("metric", DISTANCES)
@pytest.mark.parametrize("band_bytes", [2**16, 2**25])
def test_chunks_bands_and_missing_rows_do_not_change_silhouettes(metric, band_bytes, monkeypatch):
    monkeypatch.setattr(silhouette_pairs, "BAND_BYTES", band_bytes)
    rows, labels = blobs(0, 3000, 48, 20, spread=0.4)
    labels[:1100] = -2
    expected = np.full(3000, np.nan)
    expected[1100:] = oracle.silhouette_samples(rows[1100:], labels[1100:], metric=metric)
    for chunks in [(250, 48), (999, 7)]:
        found = metrics.silhouette_samples(da.from_array(rows, chunks), labels, metric=metric)
        np.testing.assert_allclose(found.compute(), expected, atol=1e-9)


@given(st.integers(0, 99), st.sampled_from([1.0, 3.0, 30.0]), st.sampled_from([0.0, 0.5, 1.5]))
def test_bounds_never_rule_out_the_nearest_cluster(seed, tails, decay):
    rng = np.random.default_rng(seed)
    labels = np.arange(800) % 8
    scales = rng.permuted(np.tile(np.arange(1, 65) ** -decay, (8, 1)), axis=1)
    scales *= rng.uniform(4, 8, (8, 1)) / np.linalg.norm(scales, axis=1, keepdims=True)
    rows = rng.normal(size=(8, 64))[labels] + scales[labels] * rng.standard_t(tails, (800, 64))
    np.testing.assert_allclose(metrics.silhouette_samples(rows, labels), brute_force(rows, labels), atol=1e-9)


def test_a_cluster_gives_the_same_numbers_as_threads(client):
    rows, labels = blobs(1, 12_000, 24, 6, dtype=np.float32)
    lazy = da.from_array(rows, (1500, 24)), da.from_array(labels, 5000)
    found = metrics.silhouette_samples(*lazy).compute()
    np.testing.assert_allclose(found[::40], brute_force(rows, labels, slice(None, None, 40)), atol=1e-6)
    with dask.config.set(num_workers=3):
        np.testing.assert_array_equal(found, metrics.silhouette_samples(rows, lazy[1].persist()))
    assert metrics.davies_bouldin_score(*lazy) == pytest.approx(metrics.davies_bouldin_score(rows, labels))


def awkward(kind):
    rows, labels = blobs(2, 6000, 300 if kind == "wide" else 3, 4)
    if kind == "distant cluster":
        rows[labels == 0] += 1e5
    elif kind == "outlier":
        rows[0] = 1e25
    elif kind == "repeated rows":
        rows = rows.round()
    elif kind == "offset":
        rows += 1e4
    elif kind in ("tiny", "huge"):
        rows *= 1e-25 if kind == "tiny" else 1e25
    return rows, labels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "kind", ["distant cluster", "outlier", "repeated rows", "offset", "tiny", "huge", "wide"]
)
def test_rounding_does_not_reach_the_silhouettes(kind, dtype):
    rows, labels = awkward(kind)
    rows, some = rows.astype(dtype), slice(None, None, 30)
    found = metrics.silhouette_samples(rows, labels)
    np.testing.assert_allclose(found[some], brute_force(rows, labels, some), rtol=0, atol=1e-6)


def test_an_offset_does_not_change_dispersion_scores():
    rows, labels = blobs(3, 40_000, 4, 5)
    rows = (rows * 2**10).round() / 2**10
    for score in (metrics.inertia, metrics.calinski_harabasz_score, metrics.davies_bouldin_score):
        assert score(rows + 2**20, labels) == pytest.approx(score(rows, labels), rel=1e-9)


@pytest.mark.parametrize("metric", DISTANCES)
def test_singletons_zero_rows_and_equal_rows_are_as_in_scikit_learn(metric):
    rows = np.array([[0, 0], [0, 0], [1, 0], [1, 0], [1, 0], [1, 0], [5, 5], [0, 0], [0, 2], [0, 3]], float)
    labels = ["a", "a", "b", "b", "c", "c", "alone", "d", "d", "d"]
    expected = oracle.silhouette_samples(rows, labels, metric=metric)
    np.testing.assert_allclose(metrics.silhouette_samples(rows, labels, metric=metric), expected, atol=1e-12)
    for name in ("calinski_harabasz_score", "davies_bouldin_score"):
        for data in (rows, np.ones((10, 2))):
            assert getattr(metrics, name)(data, labels) == pytest.approx(getattr(oracle, name)(data, labels))


@pytest.mark.parametrize(
    "column",
    [
        lambda labels: pa.chunked_array([labels[:70], labels[70:]]),
        lambda labels: pd.cut(labels, 3),
        lambda labels: pd.to_datetime(labels, unit="D", utc=True),
    ],
)
def test_a_column_of_any_library_gives_labels(column):
    rows, labels = blobs(0, 200, 3, 3)
    expected = oracle.silhouette_score(rows, labels)
    assert metrics.silhouette_score(rows, column(labels)) == pytest.approx(expected)
    assert metrics.adjusted_rand_score(column(labels), labels) == 1


def test_a_sample_keeps_a_cluster_of_twelve_beside_one_of_123456():
    rows = np.random.default_rng(0).normal(size=(123_468, 2)).astype(np.float32)
    labels = np.repeat([0, 1], [123_456, 12])
    rows[-12:] = rows[-12:] / 10 + 4
    found = metrics.sampled_silhouette(rows, labels, 1000, random_state=0)
    assert 900 < found.sample_size < 1120
    assert [cluster["size"] for cluster in found.profile] == [123_456, 12]
    assert found.profile[1]["mean"] > 0.95
    assert 0 < found.standard_error < 0.01
    assert found.score == pytest.approx(metrics.silhouette_score(rows, labels), abs=3 * found.standard_error)
    chunked = da.from_array(rows, (30_000, 1))
    assert metrics.silhouette_score(chunked, labels, sample_size=1000, random_state=0) == found.score


def stated_over_true_error(rows, labels, size):
    found = [metrics.sampled_silhouette(rows, labels, size, random_state=seed) for seed in range(100)]
    errors = np.array([each.score for each in found]) - metrics.silhouette_score(rows, labels)
    return np.mean([each.standard_error for each in found]) / np.mean(errors**2) ** 0.5


@pytest.mark.parametrize(("n_features", "n_clusters", "spread"), [(2, 3, 8.0), (10, 4, 0.7)])
def test_the_standard_error_is_the_spread_of_the_estimates(n_features, n_clusters, spread):
    rows, labels = blobs(4, 12_000, n_features, n_clusters, spread, np.float32)
    assert stated_over_true_error(rows, labels, 2400) == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize(("n_features", "n_clusters", "spread"), [(2, 3, 8.0), (10, 6, 0.7)])
def test_the_standard_error_of_thin_clusters_errs_on_the_safe_side(n_features, n_clusters, spread):
    """Their true means and variances remove noise, for which the standard error takes no credit."""
    rows, labels = blobs(4, 8000, n_features, n_clusters, spread, np.float32)
    assert 1 <= stated_over_true_error(rows, labels, 800) <= 2


def test_a_sample_of_few_rows_from_each_of_many_clusters_loses_most_of_its_bias():
    rows = np.random.default_rng(0).normal(size=(30_000, 8)).astype(np.float32)
    labels = KMeans(150, random_state=0).fit_predict(rows)
    found = [metrics.sampled_silhouette(rows, labels, 2000, random_state=seed) for seed in range(20)]
    size = found[0].sample_size
    plain = np.mean(
        [oracle.silhouette_score(rows, labels, sample_size=size, random_state=s) for s in range(8)]
    )
    exact = metrics.silhouette_score(rows, labels)
    assert abs(np.mean([each.score for each in found]) - exact) < min(0.005, (exact - plain) / 3)


def test_a_stored_image_with_gaps_takes_labels_on_its_grid(tmp_path):
    rows, _ = blobs(5, 1600, 3, 4)
    rows[::9, 1] = np.nan
    image = xr.DataArray(rows.T.reshape(3, 40, 40), dims=["band", "y", "x"], name="image")
    image.chunk(band=1, y=16).to_zarr(tmp_path / "image.zarr", consolidated=False)
    table = open_table(tmp_path / "image.zarr", array="image", features=["band"])
    labels = KMeans(4, random_state=0).fit(table).labels_
    flat = labels.compute().ravel()
    expected = np.full(1600, np.nan)
    expected[flat != -2] = oracle.silhouette_samples(rows[flat != -2], flat[flat != -2])
    for given_labels in (labels, table.to_xarray(labels).transpose("x", "y")):
        found = metrics.silhouette_samples(table, given_labels).compute()
        np.testing.assert_allclose(found, expected.reshape(40, 40), atol=1e-9)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 0, 0, 0], {}, "Number of labels is 1"),
        ([0, 1, 2, 3], {}, "Number of labels is 4"),
        ([-2, -2, -2, -2], {}, "No row has a label"),
        ([0, 1, 1], {}, r"shape \(3,\), but the rows have \(4,\)"),
        ([0, 0, 1, 1], {"metric": "manhattan"}, "metric must be one of"),
        ([0, 0, 1, 1], {"sample_size": 0.5}, "sample_size must be an integer"),
    ],
)
def test_bad_input_is_named(labels, options, message):
    with pytest.raises(InputError, match=message):
        metrics.silhouette_score(np.eye(4), labels, **options)
