"""A run that is interrupted and resumed stores just what an undisturbed one does."""

import errno
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from dask import config

import dclust
from dclust.data.output.result_writer import ResultWriter
from dclust.engine import layout
from dclust.service.monitor import monitor
from dclust.service.pipeline import writing
from dclust.service.store import checkpoints

pytestmark = pytest.mark.filterwarnings("ignore::dclust.DclustWarning")

N_BLOCKS = 260
OF_THE_ATTEMPT = {
    "run_id",
    "attempt",
    "created",
    "started",
    "updated",
    "finished",
    "seconds",
    "interruptions",
}
JOBS = {
    "kmeans": (["standardize", {"use": "kmeans", "n_clusters": 5}], ["labels", "distance"]),
    "mixture": (["pca", {"use": "gmm", "n_components": 3, "max_iter": 3}], ["labels"]),
    "silhouettes": ([{"use": "kmeans", "n_clusters": 3, "max_iter": 2}], ["labels", "silhouette"]),
}


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch, write_store):
    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**10)
    monkeypatch.setattr(checkpoints, "_ALWAYS_BYTES", 2**30)  # however quick a pass is on this machine
    rows = np.random.default_rng(0).normal(size=(30 * N_BLOCKS, 4)).astype(np.float32)
    rows[::17, 1] = rows[300:400] = np.nan
    write_store(rows, chunk_rows=30)


def everything(run):
    """The record apart from its times, and the bytes of the result, the model and the report's data."""
    record = run.model_dump(exclude=OF_THE_ATTEMPT | {"job", "job_hash"})
    record["steps"] = [step | {"seconds": 0} for step in record["steps"]]
    paths = [path for name in ("result.zarr", "model.zarr") for path in Path(run.path, name).rglob("*")]
    files = {
        path.relative_to(run.path): path.read_bytes().replace(run.run_id.encode(), b"")
        for path in [*paths, Path(run.path, "report.npz")]
        if path.is_file()
    }
    return record, files


def interrupt(job, monkeypatch, owner, name, n_calls):
    original, calls = getattr(owner, name), count()

    def failing(*arguments):
        if (arguments[1].index if name == "write" else next(calls)) >= n_calls:
            raise OSError(errno.ENETDOWN, "The storage went away")
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="went away"):  # noqa: PT012
        patch.setattr(owner, name, failing)
        dclust.run(job)


@pytest.mark.parametrize(
    ("name", "threads"), [("kmeans", (4, 2, 1)), ("mixture", (1, 2, 5)), ("silhouettes", (3, 1, 4))]
)
def test_a_run_resumed_on_other_threads_stores_the_same(name, threads, job, monkeypatch, tmp_path):
    steps, arrays = JOBS[name]
    wanted = job(*steps, results={"arrays": arrays, "exemplars": 2}, evaluate={"metrics": ["inertia"]})
    undisturbed = dclust.run(wanted | {"output": wanted["output"] | {"store": tmp_path / "other"}})
    rng = np.random.default_rng(len(name))
    with config.set(num_workers=threads[0]):
        interrupt(wanted, monkeypatch, monitor.Monitor, "run_pass", rng.integers(1, 3))
        interrupt(wanted, monkeypatch, ResultWriter, "write", rng.integers(256, N_BLOCKS))
    with config.set(num_workers=threads[1]):
        interrupt(wanted, monkeypatch, ResultWriter, "finish", 0)
    with config.set(num_workers=threads[2]):
        resumed = dclust.run(wanted)
    assert len(resumed.interruptions) == 3
    assert everything(resumed) == everything(undisturbed)
    assert dclust.verify(resumed.path) == []


def test_a_run_interrupted_on_threads_is_resumed_on_a_cluster(job, monkeypatch, cluster, tmp_path):
    undisturbed = dclust.run(job(results={"store": tmp_path / "other"}))
    with config.set(num_workers=4):
        interrupt(job(), monkeypatch, ResultWriter, "write", 258)
    resumed = dclust.run(job(), client=cluster.scheduler_address)
    assert (len(resumed.interruptions), everything(resumed)) == (1, everything(undisturbed))


def test_totals_that_disagree_are_never_published(job, output, monkeypatch):
    in_parts = writing.in_parts
    monkeypatch.setattr(writing, "in_parts", lambda blocks: dict(list(in_parts(blocks).items())[:-1]))
    with pytest.raises(dclust.DamagedRunError, match="counted 7,680 rows, where there must be 7,800"):
        dclust.run(job())
    assert not (output / "latest").is_symlink()


def test_a_chunk_that_was_damaged_between_attempts_is_never_published(job, output, monkeypatch):
    interrupt(job(), monkeypatch, ResultWriter, "finish", 0)
    (chunk := next(output.glob("runs/*/result.zarr/labels/c/7"))).write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(dclust.DamagedRunError, match="labels/c/7"):
        dclust.run(job())
    assert not dclust.run(job()).interruptions
    assert dclust.verify(output) == []
