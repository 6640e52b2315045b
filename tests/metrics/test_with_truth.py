from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics.cluster as oracle
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy, hypergeom

from dclust import InputError, metrics
from dclust.metrics.contingency import AVERAGES, Contingency
from dclust.metrics.names import METRICS, NEEDS_TRUTH

NAMES = [name for name in METRICS if name in NEEDS_TRUTH]
KINDS = {
    "int64": lambda labels: labels,
    "uint8": lambda labels: (labels + 200).astype(np.uint8),
    "big-endian": lambda labels: labels.astype(">i2"),
    "noise and gaps": lambda labels: 7 * labels - 1,
    "far apart": lambda labels: (labels - 20) * 2**58,
    "uint64": lambda labels: labels.astype(np.uint64) + np.uint64(2**63),
    "bool": lambda labels: labels % 2 == 0,
    "float": lambda labels: labels.astype(float),
    "text": lambda labels: labels.astype(str),
    "objects": lambda labels: labels.astype(str).astype(object),
}


def related(seed, n_rows, n_classes=7, n_clusters=5):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_rows)
    return truth, np.where(
        rng.random(n_rows) < 0.6, truth % n_clusters, rng.integers(n_clusters, size=n_rows)
    )


@given(
    seed=st.integers(0, 99),
    n_rows=st.integers(1, 400),
    counts=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    kinds=st.tuples(*[st.sampled_from(list(KINDS))] * 2),
)
def test_every_score_matches_scikit_learn(seed, n_rows, counts, kinds):
    labelings = [KINDS[kind](each) for kind, each in zip(kinds, related(seed, n_rows, *counts), strict=True)]
    codes = [np.unique(each, return_inverse=True)[1] for each in labelings]
    others = ["contingency_matrix", "pair_confusion_matrix", "homogeneity_completeness_v_measure"]
    for name in [f"{name}_score" for name in NAMES] + others:
        found, expected = getattr(metrics, name)(*labelings), getattr(oracle, name)(*codes)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9, err_msg=name)


@given(
    seed=st.integers(0, 99),
    chunks=st.tuples(*[st.integers(3000, 40_000)] * 2),
    kind=st.sampled_from(list(KINDS)),
)
def test_chunks_do_not_change_the_table(seed, chunks, kind):
    truth, labels = related(seed, 40_000, 30, 40)
    order = np.argsort(labels)  # so that blocks hold different labels
    truth, labels = truth[order], KINDS[kind](labels[order])
    found = metrics.contingency_matrix(da.from_array(truth, chunks[0]), da.from_array(labels, chunks[1]))
    np.testing.assert_array_equal(found, oracle.contingency_matrix(truth, labels))


@pytest.mark.parametrize("method", AVERAGES)
def test_options_match_scikit_learn(method):
    pair = related(0, 30_000, 12, 3)
    for name in ("adjusted_mutual_info_score", "normalized_mutual_info_score"):
        expected = getattr(oracle, name)(*pair, average_method=method)
        assert getattr(metrics, name)(*pair, average_method=method) == pytest.approx(expected, abs=1e-9)
    assert metrics.v_measure_score(*pair, beta=0.3) == pytest.approx(oracle.v_measure_score(*pair, beta=0.3))
    for table in (metrics.contingency_matrix(*pair), metrics.contingency_matrix(*pair, sparse=True)):
        found = metrics.mutual_info_score(None, None, contingency=table)
        assert found == pytest.approx(oracle.mutual_info_score(*pair))


def test_grids_of_any_kind_leave_missing_rows_out(client, tmp_path):
    truth, labels = related(1, 60_000)
    truth[::7], labels[:20_000] = -2, -2
    both = (truth != -2) & (labels != -2)
    expected = pytest.approx(oracle.adjusted_rand_score(truth[both], labels[both]), abs=1e-12)
    assert metrics.adjusted_rand_score(pd.Series(truth, dtype="category"), labels.tolist()) == expected
    truth, labels = truth.reshape(200, 300), labels.reshape(200, 300)
    stored = zarr.create_array(tmp_path / "truth.zarr", data=truth, chunks=(64, 64))
    assert metrics.adjusted_rand_score(stored, da.from_array(labels, (50, 300))) == expected
    turned = xr.DataArray(labels.T, dims=["x", "y"]).chunk(100)
    assert metrics.adjusted_rand_score(xr.DataArray(truth, dims=["y", "x"]), turned) == expected


def test_independent_labelings_of_ten_million_rows_score_near_zero():
    rng = np.random.default_rng(0)
    assert abs(metrics.adjusted_rand_score(*rng.integers(3, size=(2, 10_000_000), dtype=np.int8))) < 1e-5


def test_counts_of_ten_billion_do_not_overflow():
    two, big = np.arange(2), 10**10
    table = Contingency(two, two, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.full(4, big))
    assert table.adjusted_rand() == pytest.approx(float(Fraction(-1, 4 * big - 2)), rel=1e-12)
    assert table.rand() == pytest.approx(0.5)
    assert table.fowlkes_mallows() == pytest.approx(0.5)
    # Twice the rows times the information of chance is chi-squared with one degree of freedom.
    assert table.adjusted_mutual_info() == pytest.approx(-1 / (8 * big) / np.log(2), rel=1e-3)


def test_adjusted_mutual_information_of_thousands_of_classes():
    rows = np.arange(1_000_000)
    truth, labels, overlaps = rows % 8000, rows % 7000, np.arange(1, 30)
    chance = 0.0
    for size, repeats in zip(*np.unique(np.bincount(labels), return_counts=True), strict=True):
        terms = overlaps / 1e6 * np.log(overlaps * 1e6 / (125 * size))
        chance += 8000 * repeats * hypergeom.pmf(overlaps, 10**6, 125, size) @ terms
    most = (entropy(np.bincount(truth)) + entropy(np.bincount(labels))) / 2
    expected = (oracle.mutual_info_score(truth, labels) - chance) / (most - chance)
    assert metrics.adjusted_mutual_info_score(truth, labels) == pytest.approx(expected, abs=1e-9)
    shuffled = np.random.default_rng(0).permutation(rows)
    assert abs(metrics.adjusted_mutual_info_score(rows % 8000, shuffled % 7000)) < 1e-4


@pytest.mark.parametrize("labels", [[], [0], [0, 1], [3, 3], [0, 1, 2, 3], ["a", "b", "a"]])
def test_identical_labelings_score_one(labels):
    for name in set(NAMES) - {"mutual_info", "fowlkes_mallows"}:
        assert getattr(metrics, f"{name}_score")(labels, labels) == 1
    assert metrics.mutual_info_score(labels, labels) == pytest.approx(
        oracle.mutual_info_score(labels, labels) if labels else 0
    )


@pytest.mark.parametrize(
    ("truth", "labels", "options", "message"),
    [
        ([0, 1], [0, 1, 1], {}, r"shape \(2,\), but labels_pred has \(3,\)"),
        ([0, np.nan], [0, 1], {}, "labels_true contains NaN"),
        ([0, 1], ["a", None], {}, "labels_pred contains NaN or None"),
        ([0, -2], [-2, 1], {}, "No row is left"),
        (["a", "b"], [-2, -2], {}, "No row is left"),
        (np.array([1, "1"], object), [0, 1], {}, "all numbers or all strings"),
        ("truth", [0], {}, "must be an array"),
        ([0, 1], [0, 1], {"average_method": "mean"}, "average_method must be one of"),
    ],
)
def test_bad_input_is_named(truth, labels, options, message):
    with pytest.raises(InputError, match=message):
        metrics.adjusted_mutual_info_score(truth, labels, **options)


@pytest.mark.parametrize("dtype", ["uint8", ">i4", str])
@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": (40,)}, {"store": None}])
def test_stored_labels_are_read_as_zarr_reads_them(tmp_path, dtype, layout):
    truth, labels = np.random.default_rng(0).integers(4, size=(2, 95))
    settings = {"store": tmp_path, "name": "in/group", "chunks": (10,), "attributes": {"nodata": 1}} | layout
    stored = zarr.create_array(shape=(95,), dtype=dtype, **settings)
    stored[20:] = truth[20:].astype(dtype)  # the first chunks are absent
    read = np.array(stored[:].tolist())
    named = read.astype(str) != ""  # absent text reads as blank, which is no class
    expected = oracle.contingency_matrix(read[named], labels[named])
    np.testing.assert_array_equal(metrics.contingency_matrix(stored, labels), expected)
