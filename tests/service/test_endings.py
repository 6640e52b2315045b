"""What was reported as ended stays ended, a cancel always holds, and a stuck run shows and stops."""

import subprocess
import sys
from datetime import timedelta

import distributed
import pytest
from typer.testing import CliRunner

import dclust
from dclust.cli import app
from dclust.service import control, submission
from dclust.service.admission import admit
from dclust.service.job.loading import load_job
from dclust.service.pipeline.plan import make_plan
from dclust.service.store import attempt, record
from dclust.service.store.lock import lock_of
from dclust.service.store.run_store import RunStore


@pytest.fixture
def wanted(blobs, write_store, job):
    write_store(blobs(50, 50, 50)[0])
    return job(results={"report": False})


@pytest.mark.parametrize("started", [None, record.now()], ids=["submitter killed", "only worker killed"])
def test_a_submitted_run_that_was_reported_as_failed_is_never_driven(started, wanted, output, monkeypatch):
    with lock_of((place := RunStore.at(output)).folder, "submission") as lock:
        run = admit(make_plan(load_job(wanted)), place, lock, False, started).run
    assert not dclust.status(output).is_over
    monkeypatch.setattr(control, "RESTART_SECONDS", 0)
    reported = dclust.wait(output)
    assert (reported.status, reported.error_kind) == ("failed", "died")
    monkeypatch.setattr(distributed, "secede", int)
    submission.drive_submitted(str(output), run.run_id, "submission", 30)
    assert dclust.cancel(output) == reported


def test_a_run_that_the_scheduler_has_taken_waits_for_a_thread(wanted, output, client, monkeypatch):
    monkeypatch.setattr(submission, "_HANDOVER_SECONDS", 0.2)
    monkeypatch.setattr(control, "RESTART_SECONDS", 0)
    go_on, begun = distributed.Event("go on"), [distributed.Event(f"begun {number}") for number in range(2)]
    busy = [
        client.submit(lambda begun, go_on: begun.set() or go_on.wait(120), event, go_on, workers=[worker])
        for event, worker in zip(begun, client.nthreads(), strict=True)
    ]
    assert all(event.wait(120) for event in begun)
    dclust.submit(wanted, client)
    assert dclust.status(output).status == "queued"
    go_on.set()
    client.gather(busy)
    assert dclust.wait(output, timeout=180).status == "succeeded"


def test_a_cancel_at_the_last_instant_holds(wanted, output, monkeypatch):
    serialised = attempt.serialised
    monkeypatch.setattr(attempt, "serialised", lambda files: dclust.cancel(output) and serialised(files))
    with pytest.raises(dclust.RunCancelledError):
        dclust.run(wanted)
    assert (dclust.status(output).status, (output / "latest").is_symlink()) == ("cancelled", False)
    assert sorted(path.name for path in output.glob("runs/*/*")) == ["log.txt", "run.json"]


def test_status_shows_how_long_progress_has_stalled(wanted, output):
    with lock_of((place := RunStore.at(output)).folder) as lock:
        driven = admit(make_plan(load_job(wanted)), place, lock, False, record.now())
        driven.run.progress = record.Progress(stage="write", since=record.now() - timedelta(minutes=3))
        driven.store_record()
        assert "no progress for 3" in CliRunner().invoke(app, ["status", str(output)]).output


def test_the_command_exits_though_its_driver_is_stuck_for_good(wanted, output, tmp_path):
    (tmp_path / "job.toml").write_text(
        'input.store = "in.zarr"\nstep = [{use = "pca"}]\noutput.store = "out"\n'
    )
    script = (
        "import threading, dclust; from dclust.cli import main; from dclust.service.monitor import monitor;"
        "monitor._OVERDUE_SECONDS = 0.5;"
        "from dclust.service.pipeline import reading;"
        "reading.usable_table = lambda _: dclust.cancel('out') and threading.Event().wait(); main()"
    )
    command = [sys.executable, "-c", script, "run", "job.toml"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert (ended.returncode, dclust.status(output).status) == (1, "cancelled")
    assert "cancelled" in ended.stderr
