"""Six billion rows, of which one block is made and summarised for the many that equal it."""

import numpy as np
import pytest
import zarr
from sklearn.metrics import calinski_harabasz_score

import dclust
from dclust.data.output.result_writer import ResultWriter
from dclust.data.storage.folder import folder_at
from dclust.data.table.table import Table
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.layout import Layout
from dclust.engine.merging import merge
from dclust.engine.sampling import sample_block
from dclust.metrics.scoring import Scoring
from dclust.service.cluster_totals import exemplars_of, totals_of
from dclust.service.store.manifest import WriteOnce

BLOCK_ROWS, DOUBLINGS = 6000, 20
LAYOUT = Layout((BLOCK_ROWS << DOUBLINGS,), (BLOCK_ROWS,))
LAST = LAYOUT.n_blocks - 1
LABELS = np.arange(BLOCK_ROWS, dtype=np.int32) % 2
ROWS = (np.random.default_rng(0).normal(size=(BLOCK_ROWS, 4)) + 20 * LABELS[:, None]).astype(np.float32)


def read(index):
    columns = {"labels": LABELS, "truth": LABELS, "distance": np.abs(ROWS[:, 0])}
    return Block(LAYOUT, index, ROWS, columns=columns)


BLOCKS = Blocks.from_reader(read, LAYOUT, 4, ROWS.dtype)


def over_all(summarise):
    summary = summarise(read(LAST))
    for _ in range(DOUBLINGS):
        summary = merge(summary, summary)
    return summary


def answered(fit):
    answers = None
    try:
        while True:
            answers = [over_all(request.function) for request in fit.send(answers)]
    except StopIteration as finished:
        return finished.value


def test_each_cluster_has_more_rows_than_an_int32_counts():
    sizes = over_all(lambda block: totals_of(2, block)).sizes
    assert sizes.tolist() == [LAYOUT.n_rows // 2] * 2
    assert sizes.min() > 2**31


def test_moments_and_components():
    scaler = answered(dclust.StandardScaler().fitting(BLOCKS))
    assert scaler.n_samples_seen_ == LAYOUT.n_rows
    np.testing.assert_allclose(scaler.var_, ROWS.var(axis=0, dtype=float), rtol=1e-5)
    pca = answered(dclust.PCA().fitting(BLOCKS))
    assert pca.n_samples_ == LAYOUT.n_rows
    expected = np.linalg.eigvalsh(np.cov(ROWS.T, ddof=0))[::-1]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-3)


def test_centres_and_mixtures():
    means = np.array([ROWS[label::2].mean(axis=0, dtype=float) for label in (0, 1)])
    model = answered(dclust.KMeans(2, init=ROWS[:2]).fitting(BLOCKS))
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-5)
    assert model.inertia_ == pytest.approx(((ROWS - means[LABELS]) ** 2).sum() * LAYOUT.n_blocks)
    start = {"weights_init": [0.3, 0.7], "means_init": ROWS[:2], "precisions_init": [np.eye(4)] * 2}
    mixture = answered(dclust.GaussianMixture(2, **start).fitting(BLOCKS))
    np.testing.assert_allclose(mixture.means_, means, atol=1e-4)
    np.testing.assert_allclose(mixture.weights_, 0.5)


def test_metrics():
    names = ("adjusted_rand", "adjusted_mutual_info", "calinski_harabasz", "silhouette")
    values = answered(Scoring(names, distance="sqeuclidean").scores(BLOCKS)).values
    assert values["adjusted_rand"] == values["adjusted_mutual_info"] == 1
    per_row = calinski_harabasz_score(ROWS.astype(float), LABELS) / (BLOCK_ROWS - 2)
    assert values["calinski_harabasz"] == pytest.approx(per_row * (LAYOUT.n_rows - 2))
    assert values["silhouette"] == pytest.approx(1 - 8 / 1608, abs=1e-3)


def test_positions_and_draws():
    first = LAYOUT.n_rows - BLOCK_ROWS
    (sample,) = sample_block(read(LAST), 1.0, 0).parts
    np.testing.assert_array_equal(sample.positions, first + np.arange(BLOCK_ROWS))
    nearest = exemplars_of(2, 1, read(LAST)).positions[0, 0]
    assert nearest == first + 2 * np.abs(ROWS[::2, 0]).argmin()
    wrapped = (first - 2**32) // BLOCK_ROWS
    earlier = np.concatenate([sample_block(read(wrapped + i), 1.0, 0).parts[0].draws for i in (0, 1)])
    assert not np.isin(sample.draws, earlier).any()
    assert Layout((10**5, 10**5), (10, 10)).positions(10**8 - 1)[-1] == 10**10 - 1


def test_labels_are_stored_at_the_end(tmp_path):
    location, outputs = str(tmp_path / "result.zarr"), {"labels": Output(len, np.int32)}
    writer = ResultWriter.create(
        WriteOnce(folder_at(tmp_path), "result.zarr"), Table(BLOCKS), outputs, np.arange(2)
    )
    writer.write(read(LAST), {"labels": LABELS})
    writer.finish(Table(BLOCKS))
    stored = zarr.open_array(location, path="labels", mode="r")
    np.testing.assert_array_equal(stored[-BLOCK_ROWS - 1 :], [-2, *LABELS])
