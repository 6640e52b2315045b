import os
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dclust import DclustWarning, InputError, Table
from dclust.algorithms.demand import Demand
from dclust.algorithms.gathered.base import GatheredTransformer, Landmarks, Solution
from dclust.algorithms.gathered.clusterer import GatheredClusterer
from dclust.data.table.from_arrays import as_table
from dclust.engine.context import using


@dataclass(repr=False, eq=False)
class Alternating(GatheredClusterer):
    """Labels by position, which no rule for new rows could reproduce."""

    precomputed: bool = False
    n_landmarks: Landmarks = None

    def _is_precomputed(self):
        return self.precomputed

    def _demand(self, n_rows, n_features, dtype):
        return Demand(8 * n_rows**2, serial_seconds=1e-8 * n_rows**2)

    def _solve(self, rows, weights, seed):
        attributes = {"process_": os.getpid(), "weights_": weights}
        return Solution(np.arange(len(rows)) % 3, attributes, ("three rows",) if len(rows) == 3 else ())


@dataclass(repr=False, eq=False)
class Ranks(GatheredTransformer):
    def _demand(self, n_rows, n_features, dtype):
        return Demand(0)

    def _solve(self, rows, weights, seed):
        return Solution(rows.argsort(axis=0).argsort(axis=0)[:, :2].astype(float))


def without_negatives(rows):
    return Table(as_table(rows).blocks.then(lambda block: block.where(block.rows[:, 0] >= 0)))


def test_training_labels_go_by_position_and_skip_missing_rows():
    rows = np.random.default_rng(0).integers(-1, 3, (6000, 40)).astype(float)
    table = without_negatives(da.from_array(rows, chunks=(500, 40)))
    assert table.blocks.layout.n_blocks > 1
    model = Alternating().fit(table)
    labels, present = model.labels_.compute(), rows[:, 0] >= 0
    np.testing.assert_array_equal(labels[present], np.arange(present.sum()) % 3)
    assert (labels[~present] == -2).all()
    assert (model.n_clusters_, model.approximate_) == (3, False)


def test_a_new_row_takes_the_label_of_the_nearest_training_row():
    rows = np.arange(10.0)[:, None]
    model = Alternating().fit(rows)
    rows[:] = 0
    assert model.predict([[-5], [1.2], [7.9]]).tolist() == [0, 1, 2]


def test_a_transformer_gives_its_own_embedding_for_the_training_rows():
    rows = np.random.default_rng(0).normal(size=(50, 3))
    embedding, present = Ranks().fit_transform(without_negatives(rows)), rows[:, 0] >= 0
    np.testing.assert_array_equal(embedding[present], rows[present].argsort(axis=0).argsort(axis=0)[:, :2])
    assert np.isnan(embedding[~present]).all()


def test_warnings_reach_the_caller():
    with pytest.warns(DclustWarning, match="three rows"):
        Alternating().fit(np.eye(3))


def test_precomputed_input_is_square_and_has_no_rule_for_new_rows():
    with pytest.raises(InputError, match="4 x 5"):
        Alternating(precomputed=True).fit(np.ones((4, 5)))
    with pytest.raises(InputError, match="n_landmarks"):
        Alternating(precomputed=True, n_landmarks=2).fit(np.eye(4))
    with pytest.raises(InputError, match="no rule for new rows"):
        Alternating(precomputed=True).fit(np.eye(4)).predict(np.eye(4))


def test_too_much_is_refused_before_any_row_is_read():
    unreadable = da.zeros((10**7, 4), chunks=(10**5, 4)) + np.nan
    with (
        using(memory_limit=2**30),
        pytest.raises(InputError, match=r"TiB .* 278 hours.* n_landmarks=2000"),
    ):
        Alternating().fit(unreadable)
    with pytest.raises(InputError, match="1,000,000 landmarks"):
        Alternating(n_landmarks=10**6).fit(unreadable)


@pytest.mark.parametrize("n_landmarks", [None, 10])
def test_the_solving_is_done_on_a_worker(client, n_landmarks):
    rows = da.random.default_rng(0).normal(size=(300, 2), chunks=(100, 2))
    assert Alternating(n_landmarks=n_landmarks).fit(rows).process_ in client.run(os.getpid).values()


def test_every_row_takes_the_label_of_its_landmark():
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    model = Alternating(n_landmarks=20).fit(rows)
    nearest = cdist(rows, model.points_).argmin(axis=1)
    assert model.approximate_
    np.testing.assert_array_equal(model.labels_, nearest % 3)
    np.testing.assert_array_equal(model.weights_, np.bincount(nearest))


def test_landmarks_for_all_the_complete_rows_are_exact():
    rows = np.arange(-90.0, 10)[:, None]
    model = Alternating(n_landmarks=10).fit(without_negatives(rows))
    assert not model.approximate_
    np.testing.assert_array_equal(model.labels_[90:], np.arange(10) % 3)


def test_row_weights_are_refused():
    with pytest.raises(InputError, match="row weights"):
        Alternating().fit(np.eye(4), sample_weight=np.ones(4))
