import json
import subprocess
import sys

import numpy as np
import pytest
import sklearn.metrics as oracle

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.layout import Layout
from dclust.engine.mapping import map_rows
from dclust.engine.passes import reduce, together
from dclust.metrics import silhouette_samples
from dclust.metrics.names import METRICS, NEEDS_TRUTH
from dclust.metrics.scoring import Scoring

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(3, size=1800)
ROWS = RNG.normal(size=(1800, 3)) + 3 * np.eye(3)[TRUTH]
COLUMNS = {"truth": TRUTH, "labels": ROWS.argmax(axis=1), "other": (ROWS[:, 0] > 1).astype(np.int32)}


def image(reads, **columns):
    """The rows as 6 blocks of a 30 x 60 image, in which those with a low last feature are missing."""
    layout = Layout((30, 60), (15, 20))

    def read(index):
        reads.append(index)
        rows = ROWS.reshape(30, 60, 3)[layout.region(index)].reshape(-1, 3)
        return Block(layout, index, rows).where(rows[:, 2] > -1)

    blocks = Blocks.from_reader(read, layout, 3, ROWS.dtype)
    for name, values in (COLUMNS | columns).items():
        blocks = blocks.with_column(name, values.reshape(30, 60))
    return blocks


@pytest.mark.parametrize(("distance", "passes"), [("cosine", 2), ("euclidean", 6)])
def test_all_metrics_of_two_columns_share_their_passes(distance, passes):
    reads, present = [], ROWS[:, 2] > -1
    blocks = image(reads)
    columns = ["labels", "other"]
    space = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True) if distance == "cosine" else ROWS
    found = drive(together(Scoring(tuple(METRICS), column, distance).scores(blocks) for column in columns))
    assert len(reads) == 6 * passes
    for column, scores in zip(columns, found, strict=True):
        labels = COLUMNS[column][present]
        assert list(scores.values) == list(METRICS)
        for name in set(METRICS) - {"inertia", "silhouette"}:
            first = TRUTH if name in NEEDS_TRUTH else space
            assert scores.values[name] == pytest.approx(
                getattr(oracle, f"{name}_score")(first[present], labels)
            )
        expected = oracle.silhouette_samples(ROWS[present], labels, metric=distance)
        assert scores.values["silhouette"] == pytest.approx(expected.mean())
        per_row = map_rows(blocks, scores.silhouette.per_row).compute().ravel()
        np.testing.assert_allclose(per_row[present], expected, atol=1e-9)
        assert np.isnan(per_row[~present]).all()
        for cluster in json.loads(json.dumps(scores.silhouette.profile)):
            own = expected[labels == cluster["label"]]
            assert (cluster["size"], cluster["mean"]) == (len(own), pytest.approx(own.mean()))
            quantiles = np.quantile(own, np.linspace(0, 1, 21), method="inverted_cdf")
            np.testing.assert_allclose(cluster["quantiles"], quantiles, atol=0.01)


def test_a_large_input_is_sampled_and_needs_only_the_summary():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=1_000_000)
    rows = (rng.normal(size=(len(labels), 2)) + 6 * labels[:, None]).astype(np.float32)
    blocks = Blocks.of(rows).with_column("labels", labels)
    scoring = Scoring(("silhouette", "calinski_harabasz"))
    with pytest.raises(StopIteration) as finished:
        next(scoring.scores(blocks, drive(reduce(blocks, scoring.summarise))))
    found = finished.value.value.silhouette
    assert found.sample_size == pytest.approx(40_000, rel=0.05)
    assert 0 < found.standard_error < 1e-3
    assert found.score == pytest.approx(silhouette_samples(rows[:50_000], labels[:50_000]).mean(), abs=3e-3)


def test_a_sample_estimates_each_row():
    blocks, present = image([]), ROWS[:, 2] > -1
    found = drive(Scoring(("silhouette",), sample_size=1200).scores(blocks)).silhouette
    expected = oracle.silhouette_samples(ROWS[present], COLUMNS["labels"][present])
    assert found.sample_size < present.sum()
    np.testing.assert_allclose(
        map_rows(blocks, found.per_row).compute().ravel()[present], expected, atol=0.04
    )


def test_undefined_metrics_give_a_reason_and_spare_the_others():
    blocks = image([], labels=np.zeros(1800, np.int32), truth=np.full(1800, np.nan))
    scores = drive(Scoring(tuple(METRICS)).scores(blocks))
    assert list(scores.values) == ["inertia"]
    assert scores.silhouette is None
    assert "at least 2 clusters" in scores.undefined["silhouette"]
    assert "known label" in scores.undefined["rand"]


def test_the_names_need_no_compiler():
    code = "import sys, dclust.metrics.names; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
