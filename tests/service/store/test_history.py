"""Damage to an output is found, and its nights and cluster ids go on regardless."""

import errno
import fcntl
import json
import os
import pickle
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import dclust
from dclust.cli import app
from dclust.data.storage import objects
from dclust.data.storage.locations import object_store
from dclust.service.monitor import monitor
from dclust.service.monitor.display import Display

pytestmark = pytest.mark.filterwarnings("ignore::dclust.DclustWarning")

CHUNK = "result.zarr/labels/c/0"
HARMS = {
    "lost": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "flipped": lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"2")[::-1]),
}


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


@pytest.fixture
def night(blobs, write_store, job, output):
    """Runs a job on some of four groups, and returns its record and each group's id."""
    rows, truth = blobs(50, 60, 70, 80)

    def run(*groups, **keys):
        write_store(rows[np.isin(truth, groups)])
        keys = {"nightly": {}, "results": {"report": False}} | keys
        record = dclust.run(job({"use": "kmeans", "n_clusters": len(groups)}, **keys))
        labels = dclust.open_result(output, record.run_id)["labels"].values
        return record, [int(*set(labels[truth[np.isin(truth, groups)] == group])) for group in groups]

    return run


@pytest.mark.parametrize("harm", HARMS)
def test_verify_names_any_file_that_is_not_as_it_was_written(harm, night, output):
    run, _ = night(0, 1, 2, results={})
    assert command("verify", output)[0] == 0
    for path in [path for path in Path(run.path).rglob("*") if path.is_file()]:
        content = path.read_bytes()
        HARMS[harm](path)
        status, said = command("verify", output)
        assert (status, str(path) in said) == (1, True)
        path.write_bytes(content)
    assert command("report", output)[0] == command("verify", output, "--run", run.run_id)[0] == 0


def test_a_lost_chunk_raises_and_alarms_and_the_night_is_not_skipped(night, job, output):
    first, _ = night(0, 1, 2)
    opened = pickle.loads(pickle.dumps(dclust.open_result(output)))
    Path(first.path, CHUNK).unlink()
    for read in (lambda: dclust.open_result(output), opened.load):
        with pytest.raises(dclust.DamagedRunError, match="labels/c/0"):
            read()
    assert command("status", output, "--max-age", "1h")[0] == 1
    again = dclust.run(first.job)
    assert (again.up_to_date, again.cluster_sizes) == (False, first.cluster_sizes)
    assert command("status", output, "--max-age", "1h")[0] == 0


def test_a_run_that_is_pruned_under_a_reader_raises(night, output):
    night(0, 1, 2)
    opened = dclust.open_result(output)
    night(0, 1, 2, 3, nightly={"keep": 1})
    for name in ("labels", "size"):
        with pytest.raises(dclust.DamagedRunError, match="pruned"):
            opened[name].load()


@pytest.mark.parametrize("harm", ["lost", "flipped"])
@pytest.mark.parametrize("name", [CHUNK, "model.zarr/zarr.json", "run.json", "manifest.json"])
def test_the_night_after_a_damaged_one_goes_on_from_the_newest_whole_run(name, harm, night):
    whole, ids = night(0, 1, 2)
    damaged, more_ids = night(0, 1, 2, 3)
    HARMS[harm](Path(damaged.path, name))
    run, ids_now = night(0, 1, 2, 3)
    assert (more_ids, ids_now, run.drift["since"]) == ([*ids, 3], [*ids, 4], whole.run_id)
    assert whole.run_id in run.warnings[0]
    assert name in run.warnings[0]


def test_with_no_whole_run_left_no_id_is_used_again(night):
    first, _ = night(0, 1, 2)
    Path(first.path, "model.zarr/zarr.json").unlink()
    run, ids = night(0, 1, 2)
    assert (sorted(ids), "No whole run" in run.warnings[0]) == ([3, 4, 5], True)


@pytest.mark.parametrize("lost", [["latest"], ["history.json"], ["latest", "history.json"]])
def test_ids_outlive_the_pointers(lost, night, output):
    night(0, 1, 2)
    last, ids = night(0, 2, 3)
    for name in lost:
        (output / name).unlink()
    assert night(0, 2, 3, 1)[1] == [*ids, 4]
    assert dclust.status(output).drift["since"] == last.run_id


def test_jobs_that_run_once_in_a_nightly_output_do_not_break_its_ids(night, job, output):
    night(0, 1, 2)
    _, ids = night(0, 2, 3)
    assert night(0, 2, 3, nightly=None, seed=5)[1] == ids
    dclust.run(job("pca", results={"report": False}))
    assert night(0, 2, 3, 1)[1] == [*ids, 4]


def test_promote_rolls_back_and_forward_and_no_id_is_used_again(night, output):
    first, ids = night(0, 1, 2)
    second, _ = night(0, 1, 2, 3)
    assert command("promote", output, "--run", first.run_id)[0] == 0
    assert [run.status for run in dclust.runs(output)] == ["succeeded"] * 2
    assert dclust.load_model(output).run_id == first.run_id
    rejected, more_ids = night(0, 1, 2, 3, evaluate={"require": {"new_clusters": {"max": 0}}})
    assert (rejected.status, rejected.drift["since"], more_ids) == ("rejected", first.run_id, [*ids, 4])
    dclust.promote(output, rejected.run_id)
    assert command("status", output, "--max-age", "1h")[0] == 0
    assert night(0, 1, 2, 3)[1] == more_ids
    Path(second.path, CHUNK).unlink()
    with pytest.raises(dclust.DamagedRunError):
        dclust.promote(output, second.run_id)


def test_keep_spares_a_run_that_is_pinned_or_that_a_job_names(night, job, output, tmp_path):
    named, _ = night(0, 1, 2)
    dclust.run(job(model=named.path, results={"store": tmp_path / "labelled", "report": False}))
    by_hand, _ = night(0, 1, 2)
    assert command("pin", output)[0] == 0
    night(0, 1, 2)
    newest, _ = night(0, 1, 2, nightly={"keep": 1})
    listed = [(run["run_id"], run["pinned"]) for run in json.loads(command("runs", output, "--json")[1])]
    assert listed == [(named.run_id, True), (by_hand.run_id, True), (newest.run_id, False)]
    dclust.pin(output, by_hand.run_id, remove=True)
    newest, _ = night(0, 1, 2, nightly={"keep": 1})
    assert [run.run_id for run in dclust.runs(output)] == [named.run_id, newest.run_id]
    assert dclust.verify(named.path) == []


def test_force_clears_an_alarm_though_no_row_is_new(night, output):
    require = {"require": {"n_new_rows": {"min": 100}}}
    night(0, 1, 2, evaluate=require)
    stalled, _ = night(0, 1, 2, evaluate=require)
    assert (stalled.status, command("status", output, "--max-age", "1h")[0]) == ("rejected", 1)
    assert dclust.run(stalled.job, force=True).status == "succeeded"
    assert command("status", output, "--max-age", "1h")[0] == 0


def test_a_file_system_without_flock_is_named_with_the_remedy(night, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(dclust.InputError, match=r"does not support flock.*Mount it"):
        night(0, 1, 2)


class Dawdling(Display):
    def log(self, line):
        time.sleep(0.3)


def test_each_file_is_synced_once_however_many_checkpoints_there_are(blobs, write_store, job, monkeypatch):
    write_store(blobs(100, 100, 100)[0])
    synced, fsync = Counter(), os.fsync
    monkeypatch.setattr(monitor, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(os, "fsync", lambda file: synced.update([os.fstat(file)[1::5]]) or fsync(file))
    run = dclust.run(job("standardize", "pca", results={"report": False}), display=Dawdling())
    files = [path for path in Path(run.path).glob("*.zarr/**/*") if path.is_file()]
    assert {synced[path.stat()[1::5]] for path in files} == {1}


def test_no_object_is_put_twice_in_a_second(blobs, write_store, job, s3, monkeypatch):
    puts = defaultdict(list)

    class Noting:
        def __init__(self, location):
            self.location = location

        def __getattr__(self, name):
            return getattr(object_store(self.location), name)

        def put(self, name, *arguments, **options):
            puts[self.location, name].append(time.monotonic())
            return object_store(self.location).put(name, *arguments, **options)

    write_store(blobs(100, 100, 100)[0])
    monkeypatch.setattr(objects, "object_store", Noting)
    run = dclust.run(job(results={"store": f"{s3}/out", "report": False}), display=Dawdling())
    assert len(puts[run.path, "result.zarr/zarr.json"]) == 1 < len(puts[run.path, "run.json"])
    assert min(gap for times in puts.values() for gap in np.diff(times)) >= 1
