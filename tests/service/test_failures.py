"""Real processes, killed and frozen at chosen points. `gate.py` holds them there."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from dask import config
from numpy.testing import assert_array_equal

import dclust
from dclust.data.storage.folder import folder_at
from dclust.engine import layout
from dclust.service import control
from dclust.service.store.lock import lock_of
from dclust.service.workers.checks import check_cluster

GATE = Path(__file__).with_name("gate.py")
JOB = """
[input]
store = "in.zarr"

[[step]]
use = "standardize"

[[step]]
use = "kmeans"
n_clusters = 5
init = "k-means++"
max_iter = 6

[output]
store = "out"
"""

pytestmark = pytest.mark.filterwarnings("ignore::dclust.DclustWarning")


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Scene:
    """A job of 72 blocks, the labels of an undisturbed run, and the processes that a test starts."""

    def __init__(self, folder):
        self.folder, self.job, self.output = folder, folder / "job.toml", folder / "out"
        self.processes, self.settings = [], {"GATE": str(folder)}
        self.job.write_text(JOB)
        self.first = dclust.run(self.job)
        self.labels = dclust.open_result(self.output)["labels"].values

    def start(self, *arguments, **more):
        with (self.folder / f"process{len(self.processes)}.log").open("w") as log:
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(
                command, env=os.environ | self.settings, stdout=log, stderr=log, **more
            )
        self.processes.append(process)
        return process

    def dclust(self, *arguments, **more):
        return self.start(GATE, *arguments, **more)

    def close(self, *points):
        for point in points:
            (self.folder / point).touch()

    def open(self, point):
        (self.folder / point).unlink()

    def reached(self, point):
        """The process that waits at a point, once its checkpoints so far are stored."""
        pid = int(until(lambda: next(self.folder.glob(f"{point}.*"), None)).suffix[1:])
        for _ in range(2 * (point != "publish")):
            seen = dclust.status(self.output).updated
            until(lambda seen=seen: dclust.status(self.output).updated > seen)
        return pid

    def kill(self, pid):
        process = next(process for process in self.processes if process.pid == pid)
        process.kill()
        process.wait()

    def scheduler(self, worker_ttl="5 minutes"):
        """`dask scheduler`, over TLS that comes from Dask's own settings."""
        from distributed import Security

        security = Security.temporary()
        (self.folder / "cert.pem").write_text(security.tls_ca_file)
        (self.folder / "key.pem").write_text(security.tls_client_key)
        pair = {"cert": str(self.folder / "cert.pem"), "key": str(self.folder / "key.pem")}
        tls = {"ca-file": pair["cert"], "client": pair, "worker": pair, "scheduler": pair}
        self.tls = {"distributed.comm.tls": config.get("distributed.comm.tls") | tls}
        settings = {"comm": {"tls": tls, "require-encryption": True}, "scheduler": {"worker-ttl": worker_ttl}}
        (self.folder / "dask.yaml").write_text(json.dumps({"distributed": settings}))
        self.settings["DASK_CONFIG"] = str(self.folder / "dask.yaml")
        file = self.folder / f"scheduler{len(self.processes)}.json"
        process = self._dask("scheduler", "--port", 0, "--protocol", "tls", "--scheduler-file", file)
        self.address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
        return process

    def workers(self, count):
        options = "--nthreads", 1, "--no-nanny", "--preload", GATE, "--local-directory", self.folder
        started = [self._dask("worker", self.address, *options) for _ in range(count)]
        for process in started:
            log = self.folder / f"process{self.processes.index(process)}.log"
            until(lambda log=log: "Registered to" in log.read_text())
        return started

    def _dask(self, *arguments):
        loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
        return self.start("-m", "dask", *arguments, *loopback)

    def submit(self, job=None):
        with config.set(self.tls):
            return dclust.submit(job or self.job, self.address)

    def driver(self):
        return lock_of(folder_at(self.output)).holder().pid

    def assert_latest_is(self, run):
        assert dclust.load_model(self.output).run_id == run.run_id
        assert_array_equal(dclust.open_result(self.output)["labels"], self.labels)


@pytest.fixture
def scene(tmp_path, write_store, monkeypatch):
    monkeypatch.setattr(layout, "MAX_BLOCK_BYTES", 2**13)
    write_store(np.random.default_rng(0).normal(size=(18_000, 6)).astype(np.float32), chunk_rows=250)
    made = Scene(tmp_path)
    yield made
    for process in made.processes:
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        for each in [*children, process]:
            each.kill()
        process.wait()


def test_a_driver_killed_at_any_point_leaves_latest_whole_and_is_resumed(scene):
    for point in ("iterate", "write", "save"):
        scene.close(point)
        driver = scene.dclust("run", scene.job)
        scene.reached(point)
        assert dclust.status(scene.output).status == "running"
        assert not psutil.Process(driver.pid).net_connections()
        with pytest.raises(dclust.OutputBusyError):
            dclust.run(scene.job)
        scene.kill(driver.pid)
        scene.open(point)
        assert dclust.status(scene.output).error_kind == "died"
        scene.assert_latest_is(scene.first)

    written = next(scene.output.glob(f"runs/{dclust.status(scene.output).run_id}/result.zarr/labels/c/0"))
    stamp = written.stat().st_mtime_ns
    resumed = dclust.run(scene.job)
    scene.assert_latest_is(resumed)
    assert (len(resumed.interruptions), written.stat().st_mtime_ns) == (3, stamp)
    assert resumed.cluster_sizes == scene.first.cluster_sizes
    assert "fit kmeans: taken from a checkpoint" in dclust.logs(scene.output)

    scene.close("publish")
    scene.dclust("run", scene.job)
    pid = scene.reached("publish")
    assert dclust.status(scene.output).status == "running"
    scene.kill(pid)
    scene.assert_latest_is(resumed)
    complete = dclust.wait(scene.output)  # whoever looks first makes the swap
    assert (complete.status, complete.run_id > resumed.run_id) == ("succeeded", True)
    scene.assert_latest_is(complete)


def test_checkpoints_of_other_input_are_not_used(scene, write_store, s3):
    scene.output = f"{s3}/out"
    scene.job.write_text(JOB.replace('"out"', f'"{scene.output}"'))
    scene.close("iterate")
    driver = scene.dclust("run", scene.job)
    scene.reached("iterate")
    with pytest.raises(dclust.OutputBusyError):
        dclust.run(scene.job)
    scene.kill(driver.pid)
    assert dclust.status(scene.output).error_kind == "died"
    write_store(np.random.default_rng(1).normal(100, size=(500, 6)).astype(np.float32))
    assert not dclust.run(scene.job).interruptions
    assert dclust.load_model(scene.output).steps[0].mean_.round().tolist() == [100] * 6


def test_a_disk_that_takes_no_more_fails_the_run_and_keeps_the_last_result(scene):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert (
        scene.dclust("run", scene.job, "--set", 'output.arrays=["embedding"]', preexec_fn=limit_files).wait()
        == 1
    )
    failed = dclust.status(scene.output)
    assert os.strerror(errno.EFBIG) in failed.error
    assert str(scene.output) in failed.error
    assert not list(Path(failed.path).rglob("zarr.json"))
    scene.assert_latest_is(scene.first)


def workers_of(pid):
    with suppress(psutil.NoSuchProcess):
        return [child for child in psutil.Process(pid).children(recursive=True) if child.net_connections()]
    return []


def have_ended(processes):
    with suppress(psutil.NoSuchProcess):
        return all(not each.is_running() or each.status() == "zombie" for each in processes)
    return False


@pytest.mark.parametrize("limit", [[], ["--memory-limit", "3GB"]], ids=["forked", "spawned"])
def test_local_workers_listen_on_loopback_alone_and_sigterm_ends_them(scene, limit):
    scene.close("iterate")
    driver = scene.dclust("run", scene.job, "--workers", 2, *limit)
    family = [parent := psutil.Process(scene.reached("iterate")), *parent.children(recursive=True)]
    listening = [
        each.laddr.ip for member in family for each in member.net_connections() if each.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}
    are_forks = [worker.ppid() != driver.pid for worker in workers_of(driver.pid)]
    assert are_forks == [not limit and sys.platform == "linux"] * 2
    driver.terminate()
    assert driver.wait() == 1
    until(lambda: have_ended(family))
    assert "SIGTERM" in dclust.status(scene.output).error
    scene.assert_latest_is(resumed := dclust.run(scene.job))
    assert len(resumed.interruptions) == 1


def test_a_killed_local_worker_is_replaced_and_none_outlives_a_killed_driver(scene):
    (scene.folder / "zarr.py").write_text("open('imported', 'w')")  # a user's script, named like a library
    scene.close("iterate", "save")
    driver = scene.dclust("run", scene.job, "--workers", 2, cwd=scene.folder)
    killed, _ = workers_of(scene.reached("iterate"))
    killed.kill()
    until(lambda: have_ended([killed]) and len(workers_of(driver.pid)) == 2)
    scene.open("iterate")
    family = psutil.Process(scene.reached("save")).children(recursive=True)
    scene.kill(driver.pid)
    until(lambda: have_ended(family))
    scene.assert_latest_is(dclust.run(scene.job))
    assert not (scene.folder / "imported").exists()


def test_a_submitted_job_outlives_its_submitter_and_killed_workers(scene):
    scene.scheduler()
    workers = scene.workers(3)
    scene.close("iterate", "write")
    assert scene.start("-m", "dclust", "submit", scene.job, "--scheduler", scene.address).wait() == 0
    driver = scene.reached("iterate")
    scene.kill(next(worker.pid for worker in workers if worker.pid != driver))
    scene.open("iterate")
    scene.reached("write")
    scene.kill(driver)
    assert dclust.status(scene.output).status == "running"
    scene.open("write")
    run = dclust.wait(scene.output, timeout=180)
    assert run.interruptions == ["The driver's worker was lost."]
    scene.assert_latest_is(run)


def test_a_submitted_job_in_an_object_store_outlives_its_drivers_worker(scene, s3):
    scene.output = f"{s3}/out"
    scene.job.write_text(JOB.replace('"out"', f'"{scene.output}"'))
    scene.scheduler()
    scene.workers(2)
    scene.close("iterate")
    scene.submit()
    driver = scene.reached("iterate")
    with pytest.raises(dclust.OutputBusyError):
        dclust.run(scene.job)
    scene.kill(driver)
    scene.open("iterate")
    run = dclust.wait(scene.output, timeout=180)
    assert (run.status, run.interruptions) == ("succeeded", ["The driver's worker was lost."])
    scene.assert_latest_is(run)
    assert "dummy" not in run.model_dump_json() + dclust.logs(scene.output)


def test_a_submitted_job_finishes_though_its_drivers_worker_is_frozen(scene):
    scene.scheduler(worker_ttl="10s")
    scene.workers(2)
    scene.close("iterate")
    scene.submit()
    os.kill(frozen := scene.reached("iterate"), signal.SIGSTOP)
    scene.open("iterate")
    run = dclust.wait(scene.output, timeout=180)
    os.kill(frozen, signal.SIGCONT)
    next(process for process in scene.processes if process.pid == frozen).wait(120)
    assert dclust.status(scene.output) == run
    scene.assert_latest_is(run)


def test_jobs_share_one_thread_and_a_rerun_follows_a_killed_scheduler(scene, monkeypatch):
    scheduler = scene.scheduler()
    with config.set(scene.tls), pytest.raises(dclust.ClusterError, match="no worker"):
        dclust.submit(scene.job, scene.address, wait=1)
    scene.workers(1)
    scene.close("iterate")
    others = [scene.folder / "other", scene.folder / "cancelled"]
    for place in others:
        job = scene.first.job
        scene.submit(job | {"output": job["output"] | {"store": place}})
    dclust.cancel(others[1])
    scene.open("iterate")
    assert [dclust.wait(place, timeout=180).status for place in others] == ["succeeded", "cancelled"]
    assert_array_equal(dclust.open_result(others[0])["labels"], scene.labels)

    for marker in scene.folder.glob("iterate.*"):
        marker.unlink()
    scene.close("iterate")
    scene.submit()
    scene.reached("iterate")
    scene.kill(scheduler.pid)
    scene.open("iterate")
    monkeypatch.setattr(control, "RESTART_SECONDS", 0)
    assert dclust.wait(scene.output, timeout=180).status == "failed"
    scene.assert_latest_is(scene.first)
    scene.assert_latest_is(dclust.run(scene.job))


def test_a_run_whose_scheduler_is_killed_fails_and_is_resumed(scene):
    scheduler = scene.scheduler()
    scene.workers(1)
    scene.close("write")
    driver = scene.dclust("run", scene.job, "--scheduler", scene.address, "--wait", "5s")
    scene.reached("write")
    scene.kill(scheduler.pid)
    assert driver.wait(120) == 1
    assert "scheduler was lost" in dclust.status(scene.output).error
    scene.assert_latest_is(resumed := dclust.run(scene.job))
    assert len(resumed.interruptions) == 1


def test_an_adaptive_cluster_without_workers_is_made_to_start_one():
    from distributed import Client, LocalCluster

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=600)
        check_cluster(client, 20)
        assert len(client.nthreads()) == 1
