"""`inspect` proposes flags, derived arrays, filling, anomalies and weights where a store calls for them."""

import tomllib

import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score

import dclust
from dclust.data.inspecting.inspection import inspect_store

YX, SHAPE = ("y", "x"), (24, 30)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def proposed(stored, tmp_path):
    """The job that is proposed for a data set, the uses of its steps, and the labels that it gives."""

    def run(data):
        job = tomllib.loads(inspect_store(stored(data)).text())
        dclust.run(job | {"output": {"store": str(tmp_path / "out"), "report": False}})
        labels = dclust.open_result(tmp_path / "out").labels.values
        return job["input"], [step["use"] for step in job["step"]], labels

    return run


def test_flags_are_listed_and_choose_rows_and_only_the_skewed_array_is_logged(proposed, stored, rng):
    flags = rng.integers(0, 16, SHAPE, np.uint8)
    attrs = {"flag_masks": [1, 2, 4, 8], "flag_meanings": "Valid_PE Cloud_risk no_cloud land"}
    data = xr.Dataset({"chl-a": (YX, rng.lognormal(0, 1.5, SHAPE)), "sst": (YX, rng.normal(9, 1, SHAPE))})
    data["state"] = YX, flags, attrs
    assert "The flags of state: Valid_PE, Cloud_risk, no_cloud, land." in inspect_store(stored(data)).text()
    keys, uses, labels = proposed(data)
    assert (keys["derive"], keys["array"]) == ({"log_chl-a": "log(`chl-a`)"}, ["log_chl-a", "sst"])
    assert uses == ["standardize", "kmeans"]
    np.testing.assert_array_equal(labels >= 0, flags & 3 == 1)


@pytest.mark.parametrize("by_mask", [True, False])
def test_clouds_on_single_dates_are_filled(by_mask, proposed, rng):
    dims, cloudy = ("time", *YX), rng.random((12, *SHAPE)) < 0.1
    data = xr.Dataset({"ndvi": (dims, np.where(cloudy, 9 if by_mask else np.nan, rng.random(cloudy.shape)))})
    keys, uses, labels = proposed(data.assign(cloud=(dims, cloudy)) if by_mask else data)
    assert ("where" in keys, uses[0], labels.min()) == (by_mask, "fill", 0)


def test_maps_of_heights_become_regimes_and_not_seasons(proposed, rng):
    time = xr.date_range("2000-01-01", periods=240, freq="MS")
    regime = rng.integers(0, 4, 240)
    maps = rng.normal(0, 1, (4, 6, 8))[regime] + rng.normal(5000, 0.1, (240, 6, 8))
    maps += 50 * np.cos(time.month.values * np.pi / 6)[:, None, None]
    coords = {"time": time, "lat": np.linspace(30, 80, 6), "lon": np.arange(8.0)}
    _, uses, labels = proposed(xr.Dataset({"hgt": (tuple(coords), maps)}, coords))
    assert uses == ["anomaly", "weigh", "pca", "kmeans"]
    assert adjusted_rand_score(regime, labels) > 0.9


def test_cells_are_weighted_by_area_and_a_background_class_is_unlabelled(proposed, rng):
    classes = rng.integers(1, 6, SHAPE) * (rng.random(SHAPE) < 0.5)
    coords = {"lat": np.linspace(-90, 90, SHAPE[0], dtype=np.float32), "lon": np.arange(30.0)}
    values = {"sst": rng.normal(size=SHAPE), "classes": classes}
    keys, uses, _ = proposed(xr.Dataset({name: (tuple(coords), v) for name, v in values.items()}, coords))
    assert (keys["derive"][keys["weights"]], keys["unlabelled"]) == ("abs(cos(radians(lat)))", [0])
    assert "fill" not in uses
