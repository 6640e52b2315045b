"""Schedulers and workers that freeze, leave, or have another release. All are real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from distributed import Client

import dclust
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.context import Observer, active_client, using
from dclust.engine.driver import drive
from dclust.engine.execution import waiting
from dclust.engine.execution.graph_builder import KEY_MARK
from dclust.engine.execution.unpinning import Unpinning
from dclust.engine.layout import Layout
from dclust.engine.memory import keep_leading
from dclust.engine.passes import count_rows, reduce
from dclust.engine.resources import resources
from dclust.service.monitor.display import Display
from dclust.service.workers.connecting import computing, local_cluster

LOOPBACK = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, file = folder, [], folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port", 0, "--scheduler-file", file)
        self.address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
        self.client = Client(self.address, set_as_default=False)

    def _dask(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        self.processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_worker(self, *options):
        n_before = len(self.client.nthreads())
        options = *options, "--nthreads", 1, "--no-nanny", "--local-directory", self.folder
        worker = self._dask("worker", self.address, *options)
        until(lambda: len(self.client.nthreads()) > n_before)
        return worker

    def freeze(self):
        self.scheduler.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.scheduler.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.client.close()
    for process in cluster.processes:
        process.kill()
        process.wait()


@pytest.fixture
def remote(started):
    """The cluster, with a worker."""
    if not started.client.nthreads():
        started.add_worker()
    yield started
    started.thaw()


class At(Display):
    def __init__(self, line, *actions):
        self.line, self.actions = line, actions

    def log(self, line):
        for action in self.actions if line == self.line else ():
            action()


class Impatient(Observer):
    def check(self):
        raise dclust.RunCancelledError


@pytest.fixture
def blocks():
    layout = Layout((40,), (10,))
    return Blocks.from_reader(lambda index: Block(layout, index, np.ones((10, 2))), layout, 2, float)


def test_cancel_ends_a_run_whose_scheduler_is_frozen(remote, blobs, write_store, job, output):
    write_store(blobs(100, 100, 100)[0])
    display = At("read", remote.freeze, partial(dclust.cancel, output))
    with pytest.raises(dclust.RunCancelledError):
        dclust.run(job(), client=remote.address, display=display)
    assert dclust.status(output).status == "cancelled"


def test_every_question_to_a_frozen_scheduler_heeds_the_observer_and_has_an_end(remote, blocks, monkeypatch):
    with computing(remote.address, None, None, 30):
        client = active_client()
        remote.freeze()
        for question in (partial(resources, client), partial(keep_leading, blocks, 4, 0)):
            with using(observer=Impatient()), pytest.raises(dclust.RunCancelledError):
                question()
        monkeypatch.setattr(waiting, "SILENCE_SECONDS", 0)
        with using(wait=0.5), pytest.raises(dclust.ClusterError, match=r"did not answer within 0\.5 s"):
            drive(count_rows(blocks))
        with pytest.warns(UserWarning, match="large graph"):
            client.submit(len, bytes(2**25))  # more than the sockets hold, so closing cannot flush it
    assert client.status == "closed"


def test_a_worker_of_another_release_fails_the_pass_and_says_why(remote, blocks):
    def relabel(version):
        import dclust

        dclust.__version__ = version

    with computing(remote.address, None, None, 30):
        remote.client.run(relabel, "99.0")
        with pytest.raises(dclust.ClusterError, match=r"worker has dclust 99\.0"):
            drive(count_rows(blocks))
        remote.client.run(relabel, dclust.__version__)
        assert drive(count_rows(blocks)) == 40


def test_a_worker_of_a_release_that_cannot_check_does_no_work(remote, blocks):
    def process(block):
        return [os.getpid()]

    old = remote.add_worker(
        "--preload", "import sys; sys.modules['dclust.engine.execution.release_check'] = None"
    )
    with using(client=remote.client):
        processes = drive(reduce(blocks, process))
    assert len(processes) == 4
    assert old.pid not in processes
    old.wait(60)


def test_a_pass_fails_when_no_worker_is_left_and_others_tasks_keep_their_place(remote, blocks):
    def places(dask_scheduler):
        return {key: task.worker_restrictions for key, task in dask_scheduler.tasks.items()}

    def tell_plugin(dask_scheduler):
        dask_scheduler.plugins[Unpinning.name].remove_worker(dask_scheduler, "gone")

    client, elsewhere = remote.client, "tcp://127.0.0.1:1"
    with using(client=client, wait=0):
        assert drive(count_rows(keep_leading(blocks, 4, 0))) == 40
        for worker in remote.processes[1:]:  # Dask would not retire the last while it holds any data
            worker.kill()
        until(lambda: not client.nthreads())
        keys = "theirs", f"read-{KEY_MARK}0"
        futures = [client.submit(int, key=key, workers=[elsewhere], allow_other_workers=True) for key in keys]
        with pytest.raises(dclust.ClusterError, match="no worker for 0 s"):
            drive(count_rows(blocks))
    client.run_on_scheduler(tell_plugin)
    found = client.run_on_scheduler(places)
    assert [found[future.key] for future in futures] == [{elsewhere}, None]


def test_a_local_cluster_closes_though_a_worker_is_frozen():
    with local_cluster(2, None) as client:
        (address, pid), _ = client.run(os.getpid).items()
        held = client.submit(int, workers=[address])
        held.result()
        os.kill(pid, signal.SIGSTOP)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
