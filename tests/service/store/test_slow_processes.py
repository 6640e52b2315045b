"""A process that is frozen or slow neither wedges an output nor has its run taken for dead."""

import fcntl
import time
from contextlib import nullcontext

import distributed
import pytest

import dclust
from dclust.data.storage import folder
from dclust.service import control, runner, submission
from dclust.service.admission import admit
from dclust.service.job.loading import load_job
from dclust.service.monitor import monitor
from dclust.service.pipeline import saving
from dclust.service.pipeline.plan import make_plan
from dclust.service.store import lock
from dclust.service.store.history import HISTORY
from dclust.service.store.lock import LOCK, lock_of
from dclust.service.store.run_store import RunStore
from dclust.service.workers import queueing

IN_PROCESS = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def wanted(blobs, write_store, job):
    write_store(blobs(50, 50, 50)[0])
    return job(results={"report": False})


def before(monkeypatch, owner, name, action):
    """Do something just before the next call of a function."""
    original = getattr(owner, name)

    def preceded(*arguments):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, preceded)


def test_an_observer_that_froze_while_it_looked_at_the_lock_stops_no_run(wanted, output):
    dclust.run(wanted)
    with (output / LOCK).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        with lock_of(place := folder.folder_at(output)), pytest.raises(dclust.OutputBusyError):
            lock_of(place).acquire()
        assert dclust.run(wanted).status == "succeeded"


def test_a_run_becomes_latest_though_the_history_is_lost_while_it_goes_on(wanted, output, monkeypatch):
    dclust.run(wanted)
    before(monkeypatch, saving, "describe", (output / HISTORY).unlink)
    assert dclust.run(wanted).run_id == dclust.load_model(output).run_id


def test_a_submitter_that_wakes_after_another_run_hands_nothing_over(wanted, output, monkeypatch):
    def admit_and_freeze(*arguments, **more):
        attempt = admit(*arguments, **more)
        # The other run finds no record, as when the submitter froze just before it stored the first.
        attempt.folder.path.rename(output / "unwritten")
        (output / LOCK).unlink()
        dclust.run(wanted)
        (output / "unwritten").rename(attempt.folder.path)
        return attempt

    monkeypatch.setattr(submission, "admit", admit_and_freeze)
    with distributed.Client(**IN_PROCESS) as client, pytest.raises(dclust.OutputBusyError):
        dclust.submit(wanted, client)
    assert [run.status for run in dclust.runs(output)] == ["failed", "succeeded"]


@pytest.mark.parametrize("slow", [(submission, "make_plan"), (runner, "Checkpoints")], ids=lambda s: s[1])
def test_a_lease_is_renewed_while_a_driver_gets_ready(slow, wanted, s3, monkeypatch):
    place = RunStore.at(f"{s3}/out")
    wanted["output"]["store"] = str(place)
    renewals = set()

    def wait_for_renewals():
        deadline = time.monotonic() + 20
        while len(renewals) < 3 and time.monotonic() < deadline:
            renewals.add(place.folder.read(LOCK))
            time.sleep(0.05)

    monkeypatch.setattr(folder, "PUT_SECONDS", 0)
    monkeypatch.setattr(monitor, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)
    monkeypatch.setattr(distributed, "secede", int)
    monkeypatch.setattr(submission, "computing_from_worker", nullcontext)
    with lock_of(place.folder, "submission") as held:
        run = admit(make_plan(load_job(wanted)), place, held, False, None).run
    before(monkeypatch, *slow, wait_for_renewals)
    submission.drive_submitted(str(place), run.run_id, "submission", 30)
    assert (len(renewals), dclust.status(str(place)).status) == (3, "succeeded")


def test_a_queued_run_is_kept_alive_by_its_cluster_and_fails_without_it(wanted, output, monkeypatch):
    monkeypatch.setattr(submission, "_HANDOVER_SECONDS", 0)
    monkeypatch.setattr(queueing, "BEAT_SECONDS", 0.1)
    with distributed.Client(**IN_PROCESS, n_workers=1, threads_per_worker=1) as client:
        client.run(lambda dask_worker: setattr(dask_worker.state, "nthreads", 0))  # as when all are busy
        dclust.submit(wanted, client)
        heartbeats = set()
        for run in control.watch(output, timeout=60):
            assert run.status == "queued"
            heartbeats.add(run.updated)
            if len(heartbeats) == 3:
                break
    monkeypatch.setattr(control, "QUEUE_SECONDS", 0.5)
    assert dclust.wait(output, timeout=60).error == "The cluster never started the run."
