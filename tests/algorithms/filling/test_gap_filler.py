"""GapFiller against plain NumPy."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.pipeline import make_pipeline

import dclust
from dclust import GapFiller, InputError
from dclust.algorithms.filling import gap_filler

METHODS = ["covariance", "linear", "mean"]


def gappy(n_rows, n_features, share=0.2, rank=3, seed=0):
    """Rows of a few factors in very different units, and the same with gaps."""
    rng = np.random.default_rng(seed)
    whole = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_features))
    whole = (whole + 0.2 * rng.normal(size=whole.shape) + 50) * 10 ** rng.uniform(-2, 2, n_features)
    return whole, np.where(rng.random(whole.shape) < share, np.nan, whole)


def conditional_means(X, mean, covariance):
    filled = X.copy()
    for row in filled:
        gap = np.isnan(row)
        row[gap] = mean[gap] + covariance[gap][:, ~gap] @ np.linalg.solve(
            covariance[~gap][:, ~gap], row[~gap] - mean[~gap]
        )
    return filled


def error(filled, whole, X):
    return np.sqrt(np.mean(((filled - whole) / whole.std(axis=0))[np.isnan(X)] ** 2))


@pytest.mark.parametrize("n_features", [2, 7, 33, 70])
def test_gaps_get_their_conditional_means(n_features):
    whole, X = gappy(600, n_features)
    X[100:200] = np.where(np.isnan(X[99]), np.nan, whole[100:200])  # these share a factorisation
    X = X[~np.isnan(X).all(axis=1)]
    model = GapFiller(min_valid=0).fit(X)
    filled = model.transform(X)
    np.testing.assert_allclose(model.mean_, np.nanmean(X, axis=0), rtol=1e-12)
    np.testing.assert_allclose(filled, conditional_means(X, model.mean_, model.covariance_), rtol=1e-9)
    np.testing.assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])


def test_each_covariance_is_of_the_rows_that_have_both_features():
    X = gappy(5000, 5, rank=50)[1] + 1e6
    present = ~np.isnan(X)
    both = present.T @ present.astype(float)
    expected = pd.DataFrame(X).cov().to_numpy() * (both - 1) / both
    np.testing.assert_allclose(GapFiller().fit(da.from_array(X, 700)).covariance_, expected, rtol=1e-6)


@pytest.mark.parametrize(("n_rows", "allowance"), [(100, 2), (3000, 1.15)])
def test_the_fill_is_nearly_that_of_the_true_covariance(n_rows, allowance):
    whole, X = gappy(n_rows, 20)
    best = conditional_means(X, whole.mean(axis=0), np.cov(whole.T))
    assert error(GapFiller(min_valid=0).fit_transform(X), whole, X) < allowance * error(best, whole, X)


def test_constant_repeated_and_never_paired_features():
    x = np.random.default_rng(0).normal(size=400)
    whole = np.column_stack([x, x, np.full(400, 0.1), 2 * x, -x])
    X = whole.copy()
    X[::7, 1], X[::5, 2], X[::2, 3], X[1::2, 4] = (np.nan,) * 4
    filled = GapFiller(min_valid=0).fit_transform(X)
    np.testing.assert_allclose(filled[:, 2], 0.1, rtol=1e-12)
    assert np.abs(filled - whole).mean() < 0.1


@pytest.mark.parametrize("sample_bytes", [2**27, 2**16], ids=["sampled", "all rows"])
def test_wide_rows_are_filled_from_factors(sample_bytes, monkeypatch):
    monkeypatch.setattr(gap_filler, "MAX_SAMPLE_BYTES", sample_bytes)
    whole, X = gappy(200, 600, rank=5)
    X[::3, 100:250] = np.nan
    model = GapFiller().fit(X)
    filled = model.transform(X)
    correlation = model.loadings_ @ model.loadings_.T + model.noise_variance_ * np.eye(600)
    covariance = correlation * np.outer(model.scale_, model.scale_)
    np.testing.assert_allclose(filled[:4], conditional_means(X[:4], model.mean_, covariance), rtol=1e-8)
    noise = np.sqrt(np.mean(0.2**2 / (whole / whole.mean(axis=0) * 50).var(axis=0)))
    assert error(filled, whole, X) < 1.5 * noise
    np.testing.assert_allclose(GapFiller().fit_transform(da.from_array(X, (37, 250))), filled, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_linear_and_mean(dtype):
    X = gappy(300, 40, share=0.4)[1].astype(dtype)
    places = np.arange(40)
    lines = [np.interp(places, places[~np.isnan(row)], row[~np.isnan(row)]) for row in X]
    means = np.where(np.isnan(X), np.nanmean(X, axis=0, dtype=float), X)
    for method, expected in {"linear": lines, "mean": means}.items():
        filled = GapFiller(method, min_valid=0).fit_transform(X)
        assert filled.dtype == dtype
        np.testing.assert_allclose(filled, expected, rtol=4000 * np.finfo(float).eps + np.finfo(dtype).eps)


@pytest.mark.parametrize("method", METHODS)
def test_every_kind_of_input_and_chunking_gives_one_answer(method, tmp_path):
    X = gappy(20_000, 9)[1]
    X[:9000, 4], X[5] = np.nan, np.nan
    expected = GapFiller(method).fit_transform(X)
    xr.Dataset({"X": (("row", "feature"), X)}).chunk(row=3000).to_zarr(tmp_path / "X.zarr", zarr_format=2)
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    tables = dclust.open_table(tmp_path / "X.zarr"), dclust.open_table(np.where(np.isnan(X), np.inf, X))
    for given in (da.from_array(X, (777, 4)), masked, pd.DataFrame(X), tmp_path / "X.zarr", *tables):
        np.testing.assert_allclose(GapFiller(method).fit_transform(given), expected, rtol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("min_valid", "least"), [(0, 1), (0.28, 7), (0.5, 13), (1, 25)])
def test_rows_below_min_valid_stay_missing(method, min_valid, least):
    whole = gappy(200, 25)[0]
    X = np.where(np.arange(25) < np.arange(26)[:, None], whole[:26], np.nan)
    filled = GapFiller(method, min_valid=min_valid).fit(whole).transform(X)
    assert np.isnan(filled[:least]).all()
    assert np.isfinite(filled[least:]).all()


def test_a_pipeline_labels_such_rows_as_missing():
    X = gappy(500, 6, share=0.3)[1]
    steps = make_pipeline(GapFiller(), dclust.StandardScaler(), dclust.KMeans(3, random_state=0))
    labels = np.asarray(steps.fit_predict(da.from_array(X, 100)))
    np.testing.assert_array_equal(labels == -2, np.isnan(X).sum(axis=1) > 3)


def test_weights_are_repeats():
    X, repeats = gappy(300, 6)[1], np.arange(300) % 4
    weighted, repeated = GapFiller().fit(X, sample_weight=repeats), GapFiller().fit(X.repeat(repeats, 0))
    np.testing.assert_allclose(weighted.transform(X), repeated.transform(X), rtol=1e-10)


def test_a_feature_with_no_value():
    X = gappy(100, 4)[1]
    X[:, 2] = np.nan
    with pytest.raises(InputError, match="feature 2 has no value"):
        GapFiller().fit(X)
    table = dclust.open_table(X)
    with pytest.warns(dclust.DclustWarning, match="x2"):
        model = GapFiller().fit(table)
    np.testing.assert_allclose(table.features_to_xarray([model.mean_])[0], pd.DataFrame(X).mean())
    with pytest.raises(InputError, match="every value is missing"):
        GapFiller().fit(dclust.open_table(X * np.nan))


def test_infinity_in_an_array_is_refused():
    with pytest.raises(InputError, match="infinity, for example in row 1"):
        GapFiller().fit([[1, np.nan], [np.inf, 2]])


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("features", [["band", "time"], ["time", "band"]])
def test_lines_follow_the_dates_and_stay_within_a_band(features, calendar):
    days, rng = np.array([0, 30, 1, 4, 11, 12, 40]), np.random.default_rng(0)
    dates = xr.date_range("2021-01-01", periods=41, calendar=calendar)[days]
    light, height = rng.normal(size=(60, 2, 7)), rng.normal(size=60)
    light[rng.random(light.shape) < 0.3], light[0, 1], height[:3] = np.nan, np.nan, np.nan
    scene = xr.Dataset(
        {"light": (("row", "band", "time"), light), "height": ("row", height)}, {"time": dates}
    )
    table = dclust.open_table(scene, array=["light", "height"], features=features)

    expected, order = np.empty_like(light), days.argsort()
    for row, band in np.ndindex(60, 2):
        known = order[~np.isnan(light[row, band, order])]
        line = np.interp(days, days[known], light[row, band, known]) if len(known) else None
        expected[row, band] = np.nanmean(light[:, band], axis=0) if line is None else line
    expected = scene["light"].copy(data=expected).transpose("row", *features).values.reshape(60, -1)
    expected = np.column_stack([expected, np.nan_to_num(height, nan=np.nanmean(height))])
    np.testing.assert_allclose(GapFiller("linear", min_valid=0).fit_transform(table), expected, atol=1e-12)
