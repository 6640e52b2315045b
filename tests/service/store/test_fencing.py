"""A driver is frozen at one storage operation after another, replaced, and woken. It must do no harm.

By default a few operations are drawn. With DCLUST_EVERY_OPERATION=1 all are tried, which takes a long time.
"""

import os
import sys
import threading
from contextlib import nullcontext, suppress
from itertools import count

import distributed
import numpy as np
import pytest

import dclust
from dclust.data.storage import folder, objects
from dclust.data.storage.locations import object_store
from dclust.engine import layout
from dclust.report import page
from dclust.service import runner, submission
from dclust.service.admission import admit
from dclust.service.job.loading import load_job
from dclust.service.monitor import monitor
from dclust.service.pipeline import saving
from dclust.service.pipeline.plan import make_plan
from dclust.service.store import lock
from dclust.service.store.lock import LOCK, lock_of
from dclust.service.store.run_store import RunStore

pytestmark = pytest.mark.filterwarnings("ignore::dclust.DclustWarning")

DISK_EVENTS = {
    "open",
    "os.rename",
    "os.link",
    "os.symlink",
    "os.remove",
    "os.rmdir",
    "os.listdir",
    "os.scandir",
}


class Driver(threading.Thread):
    """Runs a function. With all the threads that it starts, it freezes before its n-th storage operation."""

    def __init__(self, function, place, n):
        super().__init__(daemon=True)
        self.function, self.place, self.n, self.driver = function, place, n, self
        self.n_operations, self.is_still, self.is_woken = 0, threading.Event(), threading.Event()

    def run(self):
        try:
            with suppress(Exception):  # once it is replaced, even the files that it was reading may be gone
                self.function()
        finally:
            self.is_still.set()

    def operate(self):
        self.n_operations += self.is_counting
        if self.n_operations > self.n:
            self.is_still.set()
            self.is_woken.wait()


def current_driver():
    return getattr(threading.current_thread(), "driver", None)


def on_audit(event, arguments):
    # A tree is removed by names that are relative to its folders.
    if event in DISK_EVENTS and (driver := current_driver()):
        path = str(arguments[0])
        if path.startswith((driver.place, "runs/")) or (event == "os.remove" and "/" not in path):
            driver.operate()


sys.addaudithook(on_audit)


class WatchedStore:
    def __init__(self, location):
        self.store = object_store(location)

    def __getattr__(self, name):
        if driver := current_driver():
            driver.operate()
        return getattr(self.store, name)


@pytest.fixture
def watched(monkeypatch):
    start, begin, describe = threading.Thread.start, monitor.Monitor.begin, saving.describe

    def start_within_driver(thread):
        thread.driver = getattr(thread, "driver", current_driver())
        start(thread)

    def admit_and_count(*arguments):
        if driver := current_driver():
            driver.is_counting = True
        return admit(*arguments)

    def describe_or_fail(*arguments):
        if getattr(current_driver(), "fails", False):
            raise RuntimeError("A fault, after which the run removes what it wrote.")
        describe(*arguments)

    monkeypatch.setattr(threading.Thread, "start", start_within_driver)
    monkeypatch.setattr(objects, "object_store", WatchedStore)
    monkeypatch.setattr(runner, "admit", admit_and_count)
    monkeypatch.setattr(saving, "describe", describe_or_fail)
    # Heartbeats come at fixed points, so that every trial makes the same operations.
    monkeypatch.setattr(monitor, "TICK_SECONDS", 3600)
    monkeypatch.setattr(
        monitor.Monitor, "begin", lambda self, stage: begin(self, stage) or (stage == "save" and self.store())
    )
    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**12)
    monkeypatch.setattr(folder, "PUT_SECONDS", 0)
    monkeypatch.setattr(folder, "_sync", id)
    monkeypatch.setattr(lock, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(page, "page", lambda run, *_: run.model_dump_json())  # drawing is slow
    monkeypatch.setattr(distributed, "secede", int)
    monkeypatch.setattr(submission, "computing_from_worker", nullcontext)


def stored(place):
    """Every file's content and version."""
    store = object_store(place)
    metas = [meta for page in store.list() for meta in page]
    return {meta["path"]: (bytes(store.get(meta["path"]).bytes()), meta["last_modified"]) for meta in metas}


class Trial:
    """An output with one night in it, and a driver for the second night, which prunes the first."""

    def __init__(self, job, place, successor, fails):
        self.output, self.place, self.successor, self.fails = RunStore.at(place), place, successor, fails
        self.job = job(nightly={"keep": 1}, results={"store": place})
        self.first = dclust.run(self.job | {"seed": 1, "output": {"store": place, "report": False}})
        self.drive = lambda: dclust.run(self.job)
        if successor == "restart":
            with lock_of(self.output.folder, "submission") as held:
                run = admit(make_plan(load_job(self.job)), self.output, held, False, None).run
            self.drive = lambda: submission.drive_submitted(place, run.run_id, "submission", 30)

    def freeze_at(self, n):
        self.driver = Driver(self.drive, self.place, n)
        # Until it has the lock, a driver that wakes after a promotion is rightly just the next night.
        self.driver.fails, self.driver.is_counting = self.fails, self.successor != "promote"
        self.driver.start()
        assert self.driver.is_still.wait(300)

    def replace_driver(self):
        if self.successor == "restart":
            self.drive()
        self.output.folder.remove(LOCK)  # as when a lease runs out
        if self.successor == "promote":
            with suppress(dclust.InputError):  # the first night is being pruned, or has been
                return dclust.promote(self.place, self.first.run_id)
        return dclust.run(self.job)

    def check(self):
        published = self.replace_driver()
        before = stored(published.path)
        self.driver.is_woken.set()
        self.driver.join(300)
        assert not self.driver.is_alive()
        assert self.output.latest_id() == published.run_id
        assert stored(published.path) == before
        assert dclust.verify(self.place) == []


@pytest.mark.parametrize(
    ("successor", "fails"),
    [("restart", False), ("restart", True), ("rerun", False), ("rerun", True), ("promote", False)],
)
@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_a_frozen_driver_cannot_harm_the_published_run(
    storage, successor, fails, request, watched, blobs, write_store, job, output
):
    write_store(blobs(100, 50, 50)[0])
    root = str(output) if storage == "disk" else request.getfixturevalue("s3")
    places = (f"{root}/{number}" for number in count())
    undisturbed = Trial(job, next(places), successor, fails)
    undisturbed.freeze_at(np.inf)
    assert dclust.status(undisturbed.place).status == ("failed" if fails else "succeeded")
    points = range(undisturbed.driver.n_operations)
    assert len(points) > 40
    if not os.environ.get("DCLUST_EVERY_OPERATION"):
        rng = np.random.default_rng(len(successor) + fails)
        points = [int(rng.choice(part)) for part in np.array_split(points, 8 if storage == "disk" else 2)]
    for n in points:
        print("frozen before operation", n)
        trial = Trial(job, next(places), successor, fails)
        trial.freeze_at(n)
        trial.check()
