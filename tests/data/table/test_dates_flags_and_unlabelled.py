"""Parts of a date in `select`, flags in `where`, and `unlabelled`."""

import tomllib

import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score

import dclust
from dclust.data.table.spec import InputSpec
from dclust.errors import InputError


def series(calendar="standard"):
    time = xr.date_range("1999-10-01", periods=300, freq="61h", calendar=calendar)
    return xr.Dataset({"v": ("time", np.arange(1.0, 301))}, {"time": time})


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_parts_of_a_date_select_as_xarray_does(calendar, stored, rows_of):
    data = series(calendar)
    store, dt = stored(data), data.time.dt
    cases = {
        '"time.season" = "DJF"': dt.season == "DJF",
        'time.season = ["jja", "MAM"]': dt.season.isin(["JJA", "MAM"]),
        "time.month = [12, 1, 2]": dt.month.isin([12, 1, 2]),
        "time.month = { start = 11, stop = 3 }": dt.month.isin([11, 12, 1, 2, 3]),
        'time.season = { start = "SON", stop = "DJF" }': dt.season.isin(["SON", "DJF"]),
        "time.year = [2000, 2050], time.hour = { stop = 11 }": (dt.year == 2000) & (dt.hour < 12),
        'time.start = "2001", time.quarter = 1': (dt.year == 2001) & (dt.month <= 3),
        "time.year = 1999, time.dayofyear.start = 300": (dt.year == 1999) & (dt.dayofyear >= 300),
    }
    for text, wanted in cases.items():
        table = dclust.open_table(store, **tomllib.loads(f"select = {{ {text} }}"))
        np.testing.assert_array_equal(rows_of(table)[:, 0], data.v[wanted], text)


def test_dates_may_be_features_or_a_coordinate_of_rows(rows_of):
    data = series()
    july = data.v[data.time.dt.month == 7]
    rows = dclust.open_table(data.swap_dims(time="obs"), select={"time.month": 7})
    wide = dclust.open_table(data.expand_dims(site=2), select={"time.month": 7})
    np.testing.assert_array_equal(rows_of(rows)[:, 0], july)
    np.testing.assert_array_equal(rows_of(wide)[1], july)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"time.month": 13}, "from 1 to 12"),
        ({"time.month": "May"}, "not a whole number"),
        ({"time.season": "winter"}, "none of DJF"),
        ({"time.seson": "DJF"}, "Did you mean 'season'"),
        ({"time.year": 1980}, "selects nothing"),
        ({"lat.month": 1}, "not dates"),
        ({"day.month": 1}, "no coordinate"),
    ],
)
def test_bad_parts_are_refused(select, message, cube):
    with pytest.raises(InputError, match=message):
        dclust.open_table(cube, array=["heat"], select=select)


def flagged(flags, **attrs):
    return xr.Dataset({"v": ("row", np.ones(len(flags))), "flags": ("row", flags, attrs)})


@pytest.fixture
def kept(rows_of):
    return lambda source, **test: ~np.isnan(rows_of(dclust.open_table(source, where={"flags": test}))[:, 0])


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i4", "u8", "i8"])
def test_flag_masks_by_name_and_by_bit(dtype, stored, kept):
    limits, top = np.iinfo(dtype), 8 * np.dtype(dtype).itemsize - 1
    flags = np.random.default_rng(0).integers(limits.min, limits.max, 300, dtype)
    flags[:9] = fill = np.array(2**top + 1, "u8").astype(dtype)[()]
    # The highest bit is often declared as a negative number.
    attrs = {"flag_masks": [1, 2, -(2**top)], "flag_meanings": "valid cloud land", "_FillValue": fill}
    store = stored(flagged(flags, **attrs))

    def bit(number):
        return np.array([value >> number & 1 for value in flags.tolist()], bool)

    known = flags != fill
    np.testing.assert_array_equal(kept(store, set=["valid", "land"]), bit(0) & bit(top) & known)
    np.testing.assert_array_equal(
        kept(store, set=top, clear=["cloud", 4]), bit(top) & ~bit(1) & ~bit(4) & known
    )


def test_flags_that_were_stored_as_floats(stored, kept):
    flags = np.array([2.0**31 + 1, -(2.0**31), 1, np.nan, 0])
    store = stored(flagged(flags, flag_masks=[1, -(2**31)], flag_meanings="odd valid"))
    assert kept(store, set="valid").tolist() == [True, True, False, False, False]
    assert kept(store, clear="odd").tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_flag_values_alone_and_with_masks(dtype, kept):
    flags = np.arange(300).astype(dtype)
    alone = flagged(flags, flag_values=[0, 1, 3], flag_meanings="good fair bad")
    np.testing.assert_array_equal(kept(alone, set="fair"), flags == 1)
    np.testing.assert_array_equal(kept(alone, clear=["good", "bad"]), (flags != 0) & (flags != 3))
    both = flagged(flags, flag_masks="1b, 12b, 12b", flag_values=[1, 0, 8], flag_meanings="low idle busy")
    bits = np.arange(300)
    np.testing.assert_array_equal(kept(both, set=["low", "idle"]), bits & 13 == 1)
    np.testing.assert_array_equal(kept(both, clear="busy", max=99), (bits & 12 != 8) & (bits < 100))
    with pytest.raises(InputError, match="exclude each other"):
        kept(both, set=["idle", "busy"])


def test_flags_along_a_feature_dimension_mask_single_values(stored, rows_of):
    flags = np.uint8([[0, 2], [1, 1], [0, 0]])
    data = xr.Dataset({"v": (("row", "day"), np.ones((3, 2))), "flags": (("row", "day"), flags)})
    table = dclust.open_table(stored(data), where={"flags": {"clear": 1}})
    assert np.isnan(rows_of(table)).any(axis=1).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("flags", "test", "message"),
    [
        (np.uint8([1]), {"set": "Cloudy"}, "Did you mean 'cloud'"),
        (np.uint8([1]), {"set": 8}, "no bit 8"),
        (np.uint8([1]), {"set": "cloud", "clear": 1}, "both set and clear"),
        (np.uint8([1]), {"set": []}, "set or clear"),
        (np.array([0.5]), {"set": 0}, "whole numbers"),
    ],
)
def test_bad_flags_are_refused(flags, test, message, kept):
    with pytest.raises(InputError, match=message):
        kept(flagged(flags, flag_masks=[1, 2], flag_meanings="valid cloud"), **test)


@pytest.mark.parametrize("kind", ["u1", "f4", "U9"])
def test_unlabelled_rows_are_clustered_but_not_scored(kind, stored, tmp_path):
    rng = np.random.default_rng(0)
    group = np.arange(300) % 3
    truth = np.where(rng.random(300) < 0.5, rng.choice([0, 9], 300), group + 1 + (rng.random(300) < 0.1))
    data = xr.Dataset(
        {"v": (("row", "f"), rng.normal(9 * group[:, None], 1, (300, 2))), "t": ("row", truth.astype(kind))}
    )
    keys = {"store": str(stored(data)), "truth": "t", "unlabelled": [0, 9]}
    steps = [{"use": "kmeans", "n_clusters": 3}]
    run = dclust.run({"input": keys, "step": steps, "output": {"store": str(tmp_path / "out")}})
    labels, known = dclust.open_result(tmp_path / "out").labels.values, truth % 9 != 0
    assert labels.min() == 0
    assert run.metrics["adjusted_rand"] == pytest.approx(adjusted_rand_score(truth[known], labels[known]))


def test_a_truth_is_matched_by_size_with_axes_that_are_only_numbered():
    classes = np.arange(16).reshape(4, 4)
    data = xr.Dataset({"v": xr.DataArray(np.ones((4, 4, 3))), "t": (("row", "feature"), classes)})
    table = dclust.open_table(data, array="v", features=[2], truth="t", unlabelled=1)
    pieces = [source.array for source in table.blocks.stages[0].inputs]
    assert table.reader(0, *pieces).columns["truth"].tolist() == [0, -2, *range(2, 16)]


def test_unlabelled_categories(anndata):
    keys = {"array": "obsm/X_pca", "truth": "obs/cell_type"}
    truth = dclust.open_table(anndata[0], unlabelled="NK", **keys).reader(0).columns["truth"]
    assert truth[:6].tolist() == [0, -2, 2, 0, -2, -2]
    with pytest.raises(InputError, match=r"unlabelled: .* has no 'nk'"):
        dclust.open_table(anndata[0], unlabelled="nk", **keys)
    with pytest.raises(InputError, match="set truth too"):
        dclust.open_table(anndata[0], array="X", unlabelled=0)


def test_unused_keys_leave_a_job_as_it_was_stored():
    assert InputSpec(store="a", where={"b": {"max": 1}}, derive={}).model_dump() == {
        **dict.fromkeys(["array", "features", "ids", "nodata", "weights", "truth", "absent_chunks"]),
        "store": "a",
        "select": {},
        "iselect": {},
        "where": {"b": {"min": None, "max": 1, "in": None}},
    }
