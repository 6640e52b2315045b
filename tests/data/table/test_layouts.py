"""However an array is stored, the rows are the same."""

import pickle
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec

import dclust
from dclust import InputError, KMeans, open_table
from dclust.data.chunks.chunk_cache import ChunkCache
from dclust.data.chunks.codecs import Codec
from dclust.data.table.from_arrays import table_of
from dclust.data.table.usable_features import usable_table

VALUES = np.random.default_rng(0).integers(1, 200, (60, 6))

LAYOUTS = {
    "across columns": {"chunks": (25, 2)},
    "one-row chunks": {"chunks": (1, 6)},
    "one chunk": {"chunks": (60, 6)},
    "shards": {"chunks": (4, 3), "shards": (32, 6)},
    "index first": {
        "chunks": (32, 6),
        "serializer": ShardingCodec(chunk_shape=(4, 3), index_location="start"),
        "compressors": None,
    },
    "nested shards": {
        "chunks": (32, 6),
        "serializer": ShardingCodec(chunk_shape=(16, 6), codecs=[ShardingCodec(chunk_shape=(4, 3))]),
        "compressors": None,
    },
    "transposed": {"chunks": (25, 4), "filters": [TransposeCodec(order=(1, 0))]},
    "big-endian": {"chunks": (25, 4), "serializer": BytesCodec(endian="big")},
    "blosc, checked": {"chunks": (25, 4), "compressors": [BloscCodec(), Crc32cCodec()]},
    "gzip, flat keys": {"chunks": (25, 4), "compressors": GzipCodec(), "chunk_key_encoding": {"name": "v2"}},
    "v2 Fortran": {"chunks": (25, 4), "zarr_format": 2, "order": "F"},
    "v2 filtered": {"chunks": (25, 4), "zarr_format": 2, "filters": [numcodecs.Delta("<f4")]},
    "v2 raw": {"chunks": (25, 4), "zarr_format": 2, "compressors": None},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(stored, rows_of, layout):
    table = open_table(stored(VALUES.astype(np.float32), **LAYOUTS[layout]))
    np.testing.assert_array_equal(rows_of(pickle.loads(pickle.dumps(table))), VALUES)


LARGE = np.random.default_rng(0).normal(size=(9000, 12)).astype(np.float32)


@pytest.mark.parametrize("chunks", [(9000, 12), (4000, 12), (2**14, 12), (9000, 5), (9000, 1)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": None},
        {"compressors": [BloscCodec(), Crc32cCodec()]},
        {"serializer": BytesCodec(endian="big")},
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)]},
    ],
)
def test_chunks_large_enough_to_decode_in_place_and_on_threads(stored, rows_of, chunks, options):
    path = stored(LARGE, chunks=chunks, **options)
    np.testing.assert_array_equal(rows_of(usable_table(open_table(path))), LARGE)
    np.testing.assert_array_equal(rows_of(open_table(path, iselect={"0": {"start": 7}})), LARGE[7:])
    np.testing.assert_array_equal(rows_of(open_table(path, features=[0])), LARGE.T)


@pytest.mark.parametrize("chunks", [(9000, 12), (2**14, 12), (9000, 4)])
def test_opening_and_one_pass_decode_each_chunk_once(stored, monkeypatch, chunks):
    path, decode, calls = stored(LARGE, chunks=chunks), Codec.__call__, []
    monkeypatch.setattr(Codec, "__call__", lambda *given: calls.append(1) or decode(*given))
    means = dclust.StandardScaler().fit(open_table(path)).mean_
    np.testing.assert_allclose(means, LARGE.mean(axis=0, dtype=float))
    assert len(calls) == 12 // chunks[1]


def test_the_chunks_that_are_kept_for_later_are_bounded():
    kept = ChunkCache()
    for key, megabytes in [("a", 12), ("b", 12), ("b", 12), ("c", 12), ("huge", 40)]:
        kept.put(key, np.empty(megabytes * 2**20, np.uint8))
    assert [key for key in ("a", "b", "c", "huge") if kept.get(key) is not None] == ["b", "c"]


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "f2", "u1", "i2", "i8", "?"])
def test_arrays_that_lie_by_columns_give_the_same_rows(rows_of, dtype):
    values = np.asfortranarray(np.abs(np.tile(LARGE, (3, 1)) * 20).astype(dtype))
    for view in (values, values[5:, ::-2], values[::2], np.broadcast_to(values[:, :1], values.shape)):
        np.testing.assert_array_equal(rows_of(table_of(view)), view)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "working"),
    [("f2", "f4"), ("u1", "f4"), ("?", "f4"), (">i2", "f4"), (">f8", "f8"), ("i4", "f8")],
)
def test_every_type_becomes_the_float_that_holds_it(stored, rows_of, zarr_format, dtype, working):
    values = (VALUES % 2 if dtype == "?" else VALUES).astype(dtype)
    rows = rows_of(open_table(stored(values, zarr_format=zarr_format)))
    assert rows.dtype == working
    np.testing.assert_array_equal(rows, values)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_features_chunks_and_positions_match_numpy(stored, rows_of, data):
    shape = data.draw(st.lists(st.integers(2, 7), min_size=3, max_size=4))
    values = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    chunks = [data.draw(st.integers(2, size)) for size in shape]
    shards = data.draw(st.sampled_from([None, [2 * size for size in chunks]]))
    features = data.draw(st.lists(st.integers(0, len(shape) - 1), max_size=len(shape) - 1, unique=True))
    picks = [data.draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True)) for size in shape]
    iselect = {str(axis): pick for axis, pick in enumerate(picks)}

    table = open_table(stored(values, chunks=chunks, shards=shards), features=features, iselect=iselect)
    others = [axis for axis in range(len(shape)) if axis not in features]
    expected = values[np.ix_(*picks)].transpose(others + features)
    np.testing.assert_array_equal(rows_of(table), expected.reshape(*expected.shape[: len(others)], -1))


@pytest.mark.parametrize("inner", [".", "store0.zarr"])
def test_a_zip_opens_with_or_without_its_folder(stored, rows_of, tmp_path, inner):
    path = stored(VALUES, chunks=(4, 3), shards=(32, 6))
    archive = shutil.make_archive(tmp_path / "packed", "zip", path if inner == "." else tmp_path, inner)
    np.testing.assert_array_equal(rows_of(open_table(archive)), VALUES)


def test_chunks_that_run_along_the_rows_make_blocks_of_bounded_size(tmp_path):
    zarr.create_array(tmp_path, shape=(10**7, 500), chunks=(10**7, 1), dtype="f4", fill_value=np.nan)
    table = open_table(tmp_path)
    assert table.blocks.block_bytes <= 2**27
    assert table.chunk_bytes == 4 * 10**7


def test_opening_reads_no_chunk_of_data(stored):
    path = stored(VALUES, chunks=(25, 6))
    for chunk in path.glob("c/*/*"):
        chunk.write_bytes(b"not a chunk")
    assert open_table(path).shape == (60, 6)


def test_rows_sorted_by_cluster_are_clustered_as_well_as_shuffled_ones(stored):
    rows, truth = make_blobs(80_000, 8, centers=8, shuffle=False, random_state=0)
    table = open_table(stored(rows, chunks=(10_000, 8)))
    assert table.blocks.layout.n_blocks > 1
    model = KMeans(8, random_state=0).fit(table)
    shuffled = KMeans(8, random_state=0).fit(np.random.default_rng(0).permutation(rows))
    assert model.inertia_ == pytest.approx(shuffled.inertia_, rel=1e-3)
    assert adjusted_rand_score(truth, model.labels_) > 0.99


def test_only_the_total_of_complete_rows_counts(stored):
    rows = np.full((3 * 2**14, 4), np.nan)
    rows[0] = 5
    rows[-50:] = np.random.default_rng(0).normal(size=(50, 4))
    table = open_table(stored(rows, chunks=(2**14, 4), fill_value=np.nan))
    labels = np.asarray(KMeans(5, random_state=0).fit(table).labels_)
    assert table.blocks.layout.n_blocks == 3
    np.testing.assert_array_equal(labels == -2, np.isnan(rows[:, 0]))
    assert set(labels) == {-2, 0, 1, 2, 3, 4}


def test_a_cluster_reads_the_same_rows(stored, rows_of, client):
    values = np.random.default_rng(0).random((3, 300, 310), np.float32)
    table = open_table(stored(values, chunks=(1, 128, 128)), features=[0])
    means = dclust.StandardScaler().fit(table).mean_
    np.testing.assert_allclose(means, values.mean(axis=(1, 2), dtype=float), rtol=1e-6)
    np.testing.assert_array_equal(rows_of(table), np.moveaxis(values, 0, -1))


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.array([["a", "b"]], np.dtypes.StringDType()), "holds text"),
        (np.ones((2, 2), complex), "holds complex128"),
        (np.ones((0, 2)), "holds no rows"),
        (np.ones((2, 2, 2)), "set features"),
    ],
)
def test_what_is_not_rows_of_numbers_is_refused_with_its_reason(stored, values, reason):
    with pytest.raises(InputError, match=reason):
        open_table(stored(values))


def test_the_pickle_codec_is_refused_from_the_metadata(stored):
    path = stored(VALUES, zarr_format=2, compressors=None)
    metadata = path / ".zarray"
    metadata.write_text(metadata.read_text().replace('"compressor": null', '"compressor": {"id": "pickle"}'))
    with pytest.raises(InputError, match="pickle codec"):
        open_table(path)


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_table(tmp_path / "typo.zarr")
    with pytest.raises(InputError, match="not a Zarr store"):
        open_table(tmp_path)
    assert not list(tmp_path.iterdir())


def test_more_chunks_than_can_be_listed_are_refused_unless_few_are_selected(tmp_path):
    zarr.create_array(tmp_path, shape=(10**12, 2), chunks=(10, 2), dtype="f4", fill_value=np.nan)
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        open_table(tmp_path)
    assert open_table(tmp_path, iselect={"0": {"last": 50}}).shape == (50, 2)


def test_some_dimensions_may_lack_names(stored):
    assert open_table(stored(VALUES, dimension_names=["time", None])).row_dims == ("time",)
