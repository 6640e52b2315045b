"""Chunks that are absent, damaged or rewritten."""

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec

from dclust import InputChangedError, InputError, KMeans, open_table
from dclust.data.table.usable_features import usable_table

VALUES = np.random.default_rng(0).uniform(1, 2, (50, 4))
PLAIN, SHARDED = {"chunks": (20, 4)}, {"chunks": (5, 4), "shards": (20, 4)}
each_layout = pytest.mark.parametrize("layout", [PLAIN, SHARDED, PLAIN | {"zarr_format": 2}])


@pytest.mark.parametrize(
    "meaning", [{"fill_value": np.nan}, {"fill_value": -1, "attributes": {"nodata": -1}}]
)
def test_an_absent_chunk_whose_fill_means_missing_gives_missing_rows(stored, rows_of, meaning):
    path = stored(VALUES, chunks=(20, 2), **meaning)
    (path / "c/1/1").unlink()
    np.testing.assert_array_equal(np.isnan(rows_of(open_table(path))[:, 0]), np.arange(50) // 20 == 1)


@pytest.mark.parametrize("dtype", ["f8", "i2"])
@pytest.mark.parametrize(("layout", "chunk"), [(PLAIN, "c/1/0"), (SHARDED, r"\(3, 0\) in the shard c/0/0")])
def test_an_absent_chunk_with_an_ordinary_fill_is_a_question(stored, rows_of, dtype, layout, chunk):
    values, gap = VALUES.astype(dtype), slice(20, 40) if layout is PLAIN else slice(15, 20)
    values[gap] = 0
    path = stored(values, **layout)
    with pytest.raises(InputError, match=f"{chunk} .* absent_chunks"):
        rows_of(open_table(path))
    np.testing.assert_array_equal(rows_of(open_table(path, absent_chunks="fill")), values)
    missing = rows_of(open_table(path, absent_chunks="missing"))
    np.testing.assert_array_equal(missing, np.where(values == 0, np.nan, values))
    np.testing.assert_array_equal(rows_of(open_table(path, iselect={"0": {"stop": 15}})), values[:15])


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.99])
@pytest.mark.parametrize(
    "options", [PLAIN, SHARDED, PLAIN | {"compressors": BloscCodec()}, PLAIN | {"compressors": None}]
)
def test_a_truncated_chunk_is_named(stored, rows_of, options, share):
    path = stored(VALUES, **options)
    whole = (path / "c/1/0").read_bytes()
    (path / "c/1/0").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=r"c/1/0 .* truncated"):
        rows_of(open_table(path))


@pytest.mark.parametrize("n_rows", [3, 4999, 5001])
@pytest.mark.parametrize("options", [{}, {"compressors": BloscCodec()}])
def test_a_sound_chunk_of_another_size_is_refused(stored, rows_of, options, n_rows):
    path, other = (stored(np.ones((n, 4)), chunks=(n, 4), **options) for n in (5000, n_rows))
    (other / "c/0/0").replace(path / "c/0/0")
    with pytest.raises(InputError, match=r"c/0/0 .* damaged"):
        rows_of(open_table(path))


def test_a_chunk_that_was_decoded_before_it_changed_is_not_served_again(stored, rows_of):
    path = stored(VALUES, **PLAIN)
    table = usable_table(open_table(path))
    zarr.open_array(path)[49, 0] = 9
    with pytest.raises(InputChangedError):
        rows_of(table)
    assert rows_of(open_table(path))[49, 0] == 9
    zarr.open_array(path)[49, 0] = VALUES[49, 0]
    np.testing.assert_array_equal(rows_of(table), VALUES)


@each_layout
@pytest.mark.parametrize("read_first", [False, True])
def test_appended_rows_are_left_for_the_next_run(stored, rows_of, layout, read_first):
    path = stored(VALUES, **layout)
    table = open_table(path)
    if read_first:
        usable_table(table)
    zarr.open_array(path).append(VALUES + 5)
    table.check_unchanged()
    np.testing.assert_array_equal(rows_of(usable_table(table)), VALUES)
    assert open_table(path).fingerprint() != table.fingerprint()


@each_layout
@pytest.mark.parametrize(("row", "append"), [(3, False), (49, False), (49, True)])
def test_changed_rows_fail_the_check_and_the_lazy_result(stored, layout, row, append):
    path = stored(VALUES, **layout)
    table = open_table(path)
    labels = KMeans(2).fit(table).predict(table)
    if append:
        zarr.open_array(path).append(VALUES)
    zarr.open_array(path)[row, 0] = 9
    for use in (table.check_unchanged, labels.compute):
        with pytest.raises(InputChangedError, match="changed"):
            use()


def test_a_change_before_the_first_read_is_noticed_too(stored):
    path = stored(VALUES, **PLAIN)
    table = open_table(path)
    zarr.open_array(path)[49, 0] = 9
    with pytest.raises(InputChangedError):
        KMeans(2).fit(table)


def test_a_store_that_was_moved_away_does_not_read_as_fill(stored, rows_of):
    path = stored(VALUES, fill_value=np.nan, **PLAIN)
    table = open_table(path)
    path.rename(path.with_name("elsewhere"))
    with pytest.raises(InputChangedError):
        rows_of(table)


def test_rows_outside_the_selection_may_change(stored):
    path, keys = stored(VALUES, **PLAIN), {"iselect": {"0": {"start": 20}}}
    table = usable_table(open_table(path, **keys))
    zarr.open_array(path)[3] = 9
    table.check_unchanged()
    assert open_table(path, **keys).fingerprint() == table.fingerprint()


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_an_append_by_xarray_may_rewrite_the_arrays_that_do_not_grow(stored, cube, rows_of):
    path = stored(cube.isel(time=slice(25)), encoding={"heat": {"chunks": (10, 6, 8)}})
    keys = {"array": ["heat"], "weights": "area", "where": {"kind": {"in": [1, 2]}}}
    table = usable_table(open_table(path, **keys))
    before = rows_of(table)
    cube.isel(time=slice(25, None)).to_zarr(path, append_dim="time")
    table.check_unchanged()
    np.testing.assert_array_equal(rows_of(table), before)
    assert open_table(path, **keys).row_shape == (40, 6, 8)
    zarr.open_array(path / "area")[0] = 100
    with pytest.raises(InputChangedError, match="area"):
        table.check_unchanged()


def test_the_fingerprint_follows_all_that_decides_the_rows(stored, cube):
    path = stored(VALUES, **PLAIN)
    prints = [open_table(path).fingerprint(), open_table(path, nodata=3).fingerprint()]
    assert open_table(path).fingerprint() == prints[0]
    zarr.open_array(path).attrs["scale_factor"] = 2
    prints.append(open_table(path).fingerprint())
    zarr.open_array(path)[0, 0] = 9
    prints.append(open_table(path).fingerprint())
    assert len(set(prints)) == 4
    assert open_table(cube, array=["heat"]).fingerprint() is None
