from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dclust
from dclust.data.table.from_arrays import as_table
from dclust.data.table.table import Table
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.context import PROCESS_BYTES, Observer, using
from dclust.engine.driver import drive
from dclust.engine.layout import Layout
from dclust.engine.mapping import map_rows
from dclust.engine.memory import keep
from dclust.engine.merging import Span, fold, spans
from dclust.engine.passes import count_rows, reduce, run_whole, together
from dclust.engine.sampling import draw_sample
from dclust.engine.threads import on_threads

ROWS = np.random.default_rng(0).normal(size=(90_000, 8))
column_sums = partial(np.sum, axis=0)


def on_rows(function):
    """A block function that workers can unpickle without importing this file."""
    from operator import attrgetter

    from toolz import compose

    return compose(function, attrgetter("rows"))


def grid_blocks(block_shape, reads=None):
    """ROWS as a 300 x 300 image, where rows with a negative first feature are missing."""
    layout = Layout((300, 300), block_shape)

    def read(index):
        if reads is not None:
            reads.append(index)
        rows = ROWS.reshape(300, 300, 8)[layout.region(index)].reshape(-1, 8)
        return Block(layout, index, rows).where(rows[:, 0] > 0)

    return Blocks.from_reader(read, layout, 8, ROWS.dtype)


@given(n_blocks=st.integers(1, 70), largest=st.integers(1, 40), split=st.integers(0, 70))
def test_the_merge_tree_does_not_depend_on_the_tasks(n_blocks, largest, split):
    class Tree(str):
        def merge(self, other):
            return Tree(f"({self} {other})")

    def leaves(indices):
        return fold((Span(i, 1), Tree(i)) for i in indices)

    split = min(split, n_blocks)
    cut = [*spans(0, split, 4), *spans(split, n_blocks, largest)]
    assert fold((span, leaves(span.indices(n_blocks))) for span in cut) == leaves(range(n_blocks))


def test_sums_are_identical_on_threads_and_on_a_cluster(client):
    blocks = as_table(da.from_array(np.tile(ROWS, 2), chunks=(1000, 3))).blocks
    assert blocks.layout.n_blocks >= 8
    found = [drive(reduce(each, on_rows(column_sums))) for each in (blocks, keep(blocks))]
    for n_threads in (1, 3):
        with using(client=None), dask.config.set(num_workers=n_threads):
            found.append(drive(reduce(keep(blocks), on_rows(column_sums))))
    np.testing.assert_allclose(found[0], np.tile(ROWS, 2).sum(axis=0))
    assert all(np.array_equal(sums, found[0]) for sums in found)


def test_persisted_input_maps_and_gathers_on_a_cluster(client):
    blocks = keep(as_table(da.from_array(ROWS, chunks=(7000, 8)).persist()).blocks)
    doubled = map_rows(blocks, Output(on_rows(partial(np.multiply, 2)), np.float64, 8))
    np.testing.assert_array_equal(doubled.compute(), 2 * ROWS)
    np.testing.assert_array_equal(drive(run_whole(blocks, on_rows(np.copy), 0)), ROWS)


def test_fits_advanced_together_share_their_passes():
    reads = []
    blocks = grid_blocks((100, 150), reads)
    count, sums = drive(together([count_rows(blocks), reduce(blocks, on_rows(column_sums))]))
    assert count == (ROWS[:, 0] > 0).sum()
    np.testing.assert_allclose(sums, ROWS[ROWS[:, 0] > 0].sum(axis=0))
    assert sorted(reads) == list(range(6))


def test_blocks_that_do_not_fit_are_read_again():
    reads = []
    with using(memory_limit=PROCESS_BYTES + 8 * 2**20), dask.config.set(num_workers=2):
        blocks = keep(grid_blocks((10, 300), reads))
    assert 0 < blocks.kept.n_blocks < 30
    reads.clear()
    assert drive(count_rows(blocks)) == (ROWS[:, 0] > 0).sum()
    assert sorted(reads) == list(range(blocks.kept.n_blocks, 30))


def test_mapped_values_lie_on_the_grid():
    found = map_rows(grid_blocks((70, 110)), Output(lambda block: block.positions(), np.int64)).compute()
    np.testing.assert_array_equal(found.ravel(), np.where(ROWS[:, 0] > 0, np.arange(90_000), -2))


def test_labels_of_kept_rows_cost_no_further_read():
    reads = []
    blocks = grid_blocks((70, 110), reads)
    model = dclust.KMeans(3, random_state=0).fit(Table(blocks))
    labels = model.labels_.compute()
    assert sorted(reads) == list(range(blocks.layout.n_blocks))
    np.testing.assert_array_equal(labels, model.predict(Table(blocks)))


def test_samples_and_gathered_rows_do_not_depend_on_the_blocks():
    (first, count), (second, _) = (
        drive(draw_sample(grid_blocks(s), 2000, 1)) for s in [(300, 300), (70, 110)]
    )
    np.testing.assert_array_equal(first.rows, second.rows)
    np.testing.assert_array_equal(first.rows, ROWS[first.positions])
    assert first.thinned(500).weights.sum() == pytest.approx(count, rel=0.15)
    whole = drive(run_whole(grid_blocks((70, 110)), lambda block: block.rows, 0))
    np.testing.assert_array_equal(whole, ROWS[ROWS[:, 0] > 0])


def test_an_observer_can_answer_a_pass():
    class Replay(Observer):
        def run_pass(self, name, compute):
            return (7,)

    with using(observer=Replay()):
        assert drive(count_rows(grid_blocks((100, 100)))) == 7


def test_threads_keep_the_order_nest_and_pass_errors_on():
    with dask.config.set(num_workers=3):
        assert on_threads(lambda n: sum(on_threads(abs, range(n))), range(9)) == [
            sum(range(n)) for n in range(9)
        ]
        with pytest.raises(ZeroDivisionError):
            on_threads(lambda n: 1 / n, range(-20, 20))
