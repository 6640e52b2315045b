"""Locks, checkpoints and retries, on a disk and in an object store."""

import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest

import dclust
from dclust.data.storage import objects, retries
from dclust.data.storage.folder import folder_at
from dclust.service.monitor import monitor
from dclust.service.monitor.display import Display
from dclust.service.store import lock
from dclust.service.store.checkpoints import Checkpoints
from dclust.service.store.lock import lock_of


@pytest.fixture(params=["disk", "s3"])
def folder(request, output):
    return folder_at(output if request.param == "disk" else request.getfixturevalue("s3") + "/out")


class At(Display):
    """Does something when a line is logged."""

    def __init__(self, line, action):
        self.line, self.action = line, action

    def log(self, line):
        if line == self.line:
            self.action()


def test_the_lock_has_one_holder(folder):
    with lock_of(folder) as first:
        first.me.run_id, first.me.renewed = "first", 0
        first.confirm()
        with pytest.raises(dclust.OutputBusyError, match="The run first holds"):
            lock_of(folder).acquire()
    assert lock_of(folder).holder() is None


def test_a_later_copy_of_a_driver_fences_off_the_earlier(folder):
    with lock_of(folder, "same") as earlier, lock_of(folder, "same") as later:
        with pytest.raises(dclust.OutputBusyError):
            earlier.confirm()
        earlier.release()
        later.confirm()
        with pytest.raises(dclust.OutputBusyError):
            lock_of(folder, "other").acquire()


def test_a_lock_file_of_another_program_is_left_alone(folder):
    folder.create(".lock", b"theirs")
    with pytest.raises(dclust.InputError, match="not dclust's"):
        lock_of(folder).acquire()
    assert folder.read(".lock") == b"theirs"
    folder.update(".lock", lambda _: b'{"run')
    with lock_of(folder) as ours:
        ours.confirm()


@pytest.mark.parametrize("elsewhere", [True, False])
def test_a_lease_that_was_not_released_holds_until_it_runs_out(elsewhere, s3, monkeypatch):
    folder = folder_at(f"{s3}/out")
    remote = lock_of(folder)
    remote.me.host += "another" * elsewhere
    remote.acquire()
    with pytest.raises(dclust.OutputBusyError):
        lock_of(folder).acquire()
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0)
    with lock_of(folder), pytest.raises(dclust.OutputBusyError):
        remote.confirm()


def test_checkpoints_replay_answers_and_survive_damage(folder):
    first = Checkpoints(folder / "key")
    first.remember("a", lambda: (np.arange(3), 1.5))[0][:] = 9
    first.remember("b", object)
    first.flush()
    first.folder.create("torn.npz", b"PK\x03\x04")
    second = Checkpoints(folder / "key")
    values, number = second.remember("a", pytest.fail)
    assert (values.tolist(), number, second.remember("b", int)) == ([0, 1, 2], 1.5, 0)
    assert not len(Checkpoints(folder / "another key"))


def test_a_passing_storage_error_is_retried_and_a_lasting_one_fails(blobs, write_store, job, monkeypatch):
    write_store(blobs(100, 100, 100)[0])
    read, faults = objects.Disk.read, [errno.EIO, errno.ESTALE]

    def unreliable(self, key, *cut):
        if key == "data/c/2/0" and faults:
            raise OSError(faults.pop(), "Input/output error")
        return read(self, key, *cut)

    monkeypatch.setattr(objects.Disk, "read", unreliable)
    monkeypatch.setattr(retries, "_PAUSES", (0, 0, 0))
    assert dclust.run(job(), display=At("fit kmeans", lambda: faults.append(errno.EIO))).n_clusters == 3
    faults[:] = [errno.EIO] * 100
    with pytest.raises(OSError, match="Input/output error"):
        dclust.run(job())


def test_a_disk_with_no_room_for_the_record_is_left_as_it_was(blobs, write_store, job, output, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_store(blobs(100, 100, 100)[0])
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match=f"No space.*{output}"):
        dclust.run(job())
    assert not list(output.glob("runs/*"))


def test_a_result_that_lacks_a_chunk_is_not_published(blobs, write_store, job, output):
    write_store(blobs(100, 100, 100)[0])
    display = At("metrics", lambda: next(output.glob("runs/*/result.zarr/labels/c/0")).unlink())
    with pytest.raises(dclust.DamagedRunError, match="labels/c/0 is missing"):
        dclust.run(job(evaluate={"metrics": ["inertia"]}), display=display)
    assert not (output / "latest").is_symlink()


def test_a_cancelled_run_is_never_published(blobs, write_store, job, folder):
    write_store(blobs(100, 100, 100)[0])
    wanted = job(results={"store": folder.location})
    with pytest.raises(dclust.RunCancelledError):
        dclust.run(wanted, display=At("write", lambda: dclust.cancel(folder.location)))
    assert dclust.wait(folder.location).status == "cancelled"
    assert "latest" not in folder.names()
    assert dclust.run(wanted).status == "succeeded"


def test_a_run_stuck_past_its_timeout_gives_up_the_output(blobs, write_store, job, output, monkeypatch):
    write_store(blobs(100, 100, 100)[0])
    monkeypatch.setattr(monitor, "_OVERDUE_SECONDS", 0)

    def stuck():
        while lock_of(folder_at(output)).holder():
            time.sleep(0.05)

    with pytest.raises(dclust.RunTimeoutError):
        dclust.run(job(timeout=1), display=At("read", stuck))
    assert dclust.status(output).error_kind == "timeout"


def test_a_run_stuck_in_planning_times_out_and_the_night_is_recorded(blobs, write_store, job, output):
    metadata = Path(write_store(blobs(100, 100, 100)[0]), "data", "zarr.json")
    wanted = job(nightly={}, timeout="1h")
    good = dclust.run(wanted)
    metadata.unlink()
    os.mkfifo(metadata)  # to open it is to wait, as on a file server that has gone
    with pytest.raises(dclust.RunTimeoutError):
        dclust.run(wanted | {"timeout": 0.2})
    metadata.write_bytes(b"")
    assert [(run.run_id == good.run_id, run.error_kind) for run in dclust.runs(output)] == [
        (True, None),
        (False, "timeout"),
    ]


def test_a_suggested_command_quotes_the_output(tmp_path):
    with pytest.raises(dclust.InputError, match=r"`dclust runs '.*/a; b'`"):
        dclust.open_result(tmp_path / "a; b")
