"""An expression on float64 keeps that precision throughout."""

import numpy as np
import pytest
import xarray as xr

import dclust


@pytest.mark.parametrize("condition", ["a > 0", "not a < 0", "a > 0 and a < 5", "not isnan(sqrt(a))"])
def test_a_condition_does_not_round_its_factor(condition):
    arrays = xr.Dataset({"a": ("row", np.array([1.0, -3.0]))})
    table = dclust.open_table(arrays, derive={"day": f"({condition}) * 20240101"}, array=["day"])
    unchanged = dclust.StandardScaler(with_mean=False, with_std=False)
    assert unchanged.fit_transform(table).ravel().tolist() == [20240101, 0]
