import os
import signal
import time
from collections import Counter
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from toolz import compose

import dclust
from dclust.data.table.from_arrays import as_table
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.context import PROCESS_BYTES, Observer, Reserve, using
from dclust.engine.driver import drive
from dclust.engine.execution.graph_builder import identity
from dclust.engine.layout import Layout
from dclust.engine.memory import keep, keep_leading
from dclust.engine.merging import shared_out
from dclust.engine.passes import count_rows, reduce, run_whole, together
from dclust.engine.sampling import Drawn, draw_sample
from dclust.service.workers.connecting import local_cluster

ROWS = np.random.default_rng(0).normal(size=(160_000, 8))


def repeated_sums(blocks, n_passes):
    summarise, found = compose(partial(np.sum, axis=0), attrgetter("rows")), []
    for _ in range(n_passes):
        found.append((yield from reduce(blocks, summarise)))
    return found


def sliced(rows, n_blocks):
    """Blocks whose reader carries all the rows."""
    layout = Layout((len(rows),), (len(rows) // n_blocks,))
    return Blocks.from_reader(lambda i: Block(layout, i, rows[layout.region(i)]), layout, 8, rows.dtype)


@pytest.fixture
def sent(client, monkeypatch):
    """For each graph that the client sends, the bytes of its pickle."""
    import cloudpickle

    sizes, get = [], client.get

    def measuring(graph, *arguments, **options):
        sizes.append(len(cloudpickle.dumps(graph)))
        return get(graph, *arguments, **options)

    monkeypatch.setattr(client, "get", measuring)
    return sizes


@given(start=st.integers(0, 99), count=st.integers(1, 3000), n_threads=st.integers(1, 9))
def test_spans_are_subtrees_that_cover_the_blocks(start, count, n_threads):
    cut = list(shared_out(start, start + count, n_threads, 64))
    assert [i for span in cut for i in span.indices(10**6)] == list(range(start, start + count))
    assert all(span.start % span.size == 0 and span.size <= 64 for span in cut)


@pytest.mark.parametrize("n_blocks", range(16, 200, 6))
def test_two_threads_get_even_shares(n_blocks):
    loads = [0, 0]
    for span in shared_out(0, n_blocks, 2, 64):
        loads[loads.index(min(loads))] += span.size
    assert max(loads) <= 0.54 * n_blocks


def test_a_reduction_that_every_block_takes_is_worked_out_once_per_fit():
    reads = Counter()

    def read(chunk, block_id=None):
        reads[block_id] += 1
        return chunk

    source = da.from_array(ROWS, chunks=(20_000, 8)).map_blocks(read, meta=ROWS[:0])
    blocks = as_table(source - source.mean(axis=0) + 1).blocks
    for n_fits in (1, 2):
        np.testing.assert_allclose(drive(repeated_sums(blocks, 5)), len(ROWS))
        assert set(reads.values()) == {n_fits * (1 + 5)}


def test_the_data_in_a_graph_goes_to_the_cluster_once(sent):
    source = da.from_array(ROWS, chunks=(7000, 8))
    found = drive(repeated_sums(as_table(source - source.mean(axis=0) + 1).blocks, 4))
    np.testing.assert_allclose(found, len(ROWS))
    assert ROWS.nbytes < sum(sent) < 1.2 * ROWS.nbytes


def test_a_large_reader_goes_to_the_cluster_once(sent):
    found = drive(repeated_sums(sliced(ROWS, 16), 4))
    np.testing.assert_allclose(found[0], ROWS.sum(axis=0))
    assert all(np.array_equal(sums, found[0]) for sums in found)
    assert ROWS.nbytes < sum(sent) < 1.2 * ROWS.nbytes


def test_lazy_labels_outlive_the_cluster_s_copy(client):
    source = da.from_array(ROWS, chunks=(20_000, 8))
    model = dclust.KMeans(3, init=ROWS[:3], max_iter=2).fit(source - source.mean(axis=0))
    expected = model.predict(ROWS - ROWS.mean(axis=0))
    np.testing.assert_array_equal(model.labels_.compute(scheduler="sync"), expected)


def test_kept_blocks_stay_where_they_are_while_others_are_read(client):
    blocks = keep_leading(sliced(ROWS, 80), 4, 0)
    futures = list(blocks.kept.spans.values())
    client.gather(futures)
    before = client.who_has(futures)
    drive(repeated_sums(blocks, 5))
    assert client.who_has(futures) == before


def test_memory_that_the_work_needs_is_not_given_to_kept_blocks():
    with using(client=None, memory_limit=PROCESS_BYTES + 40 * 2**20):
        assert keep(sliced(ROWS, 80)).kept.n_blocks > 0
        for reserve in (Reserve(task_bytes=2**25), Reserve(driver_bytes=2**25), Reserve(whole_bytes=2**25)):
            with using(reserve=reserve):
                assert keep(sliced(ROWS, 80)).kept.n_blocks == 0


def test_a_worker_that_is_busy_at_first_still_keeps_its_share(tmp_path):
    rows = np.random.default_rng(0).normal(size=(160_000, 32))
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(10_000, 32))
    with local_cluster(2, None) as client, using(client=client):
        worker, n_threads = next(iter(client.nthreads().items()))
        busy = [client.submit(time.sleep, 3, workers=[worker], pure=False) for _ in range(n_threads)]
        blocks = keep(as_table(tmp_path / "rows.zarr").blocks)
        assert drive(count_rows(blocks)) == len(rows)
        client.gather(busy)
        holders = client.who_has(list(blocks.kept.spans.values()))
        held = [span.size for span, future in blocks.kept.spans.items() if worker in holders[future.key]]
    assert sum(held) == blocks.layout.n_blocks // 2 == 8


def test_fits_on_the_same_gathered_rows_run_on_several_workers(tmp_path):
    def meet(block):
        (tmp_path / str(os.getpid())).touch()
        for _ in range(100):
            if len(list(tmp_path.iterdir())) < 2:
                time.sleep(0.1)
        return os.getpid()

    with local_cluster(2, None) as client, using(client=client):
        blocks, n_fits = sliced(ROWS[:100], 1), 2 * sum(client.nthreads().values())
        assert len(set(drive(together(run_whole(blocks, meet, 0) for _ in range(n_fits))))) == 2


@pytest.mark.parametrize("n_keeps", [1, 2])
def test_the_successor_of_a_dead_worker_takes_over_its_share(n_keeps, tmp_path, monkeypatch):
    monkeypatch.setattr("dclust.engine.execution.placement._LOOK_SECONDS", 0)
    rows = np.random.default_rng(0).normal(size=(160_000, 32))
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(10_000, 32))
    with local_cluster(2, None) as client, using(client=client):
        blocks = as_table(tmp_path / "rows.zarr").blocks
        for _ in range(n_keeps):
            blocks = keep(blocks.then(identity))
        (before,) = drive(repeated_sums(blocks, 1))
        dead, pid = next(iter(client.run(os.getpid).items()))
        os.kill(pid, signal.SIGKILL)
        while dead in (workers := client.nthreads()) or len(workers) < 2:
            time.sleep(0.1)
        assert all(np.array_equal(sums, before) for sums in drive(repeated_sums(blocks, 3)))
        holders, held = client.who_has(list(blocks.kept.spans.values())), Counter()
        for span, future in blocks.kept.spans.items():
            held.update(dict.fromkeys(holders[future.key], span.size))
    assert held == dict.fromkeys(workers, 8)


class Patience(Observer):
    """Ends a pass that hangs."""

    def __init__(self, seconds):
        self.deadline = time.monotonic() + seconds

    def advance(self, done, total):
        assert time.monotonic() < self.deadline


def test_kept_blocks_come_back_after_every_worker_has_died(tmp_path):
    zarr.create_array(tmp_path / "rows.zarr", data=ROWS, chunks=(10_000, 8))
    with local_cluster(1, None) as client, using(client=client, observer=Patience(60)):
        blocks = keep(as_table(tmp_path / "rows.zarr").blocks)
        assert drive(count_rows(blocks)) == len(ROWS)
        os.kill(*client.run(os.getpid).values(), signal.SIGKILL)
        assert drive(count_rows(blocks)) == len(ROWS)


@pytest.mark.parametrize(("limit", "is_collected"), [(2**22, False), (2**30, True)])
def test_a_sample_is_collected_on_one_worker_only_if_it_is_small(limit, is_collected, client, monkeypatch):
    def note_merges():
        plain = Drawn.merge

        def merge(left, right):
            merge.most = max(merge.most, sum(map(len, left.parts + right.parts)))
            return plain(left, right)

        Drawn.merge, merge.plain, merge.most = merge, plain, 0

    def most_merged():
        noting, Drawn.merge = Drawn.merge, Drawn.merge.plain
        return noting.most

    monkeypatch.setattr("dclust.engine.sampling.MAX_SAMPLE_BYTES", limit)
    client.run(note_merges)
    try:
        sample, _ = drive(draw_sample(sliced(ROWS, 16), 30_000, 0))
    finally:
        most = max(client.run(most_merged).values())
    np.testing.assert_array_equal(sample.rows, drive(draw_sample(Blocks.of(ROWS), 30_000, 0))[0].rows)
    assert most == len(sample) if is_collected else most < len(sample) / 3


def test_large_samples_merge_on_the_driver_and_the_rest_of_their_pass_on_workers():
    driver = os.getpid()

    class Merged(NamedTuple):
        n_blocks: int
        most_on_a_worker: int

        def merge(self, other):
            n_blocks, most = self.n_blocks + other.n_blocks, max(self[1], other[1])
            return type(self)(n_blocks, most if os.getpid() == driver else n_blocks)

    blocks = sliced(ROWS, 16)
    with local_cluster(2, None) as client, using(client=client):
        fits = (reduce(blocks, lambda _: Merged(1, 1), bulky=bulky) for bulky in (True, False))
        large, small = drive(together(fits))
    assert small == (16, 16)
    assert large.n_blocks == 16 >= 4 * large.most_on_a_worker
    many = Blocks.of(np.broadcast_to(ROWS[0], (10**8, 8)))
    assert [next(draw_sample(many, size, 0))[0].bulky for size in (10**6, 10**4)] == [True, False]
