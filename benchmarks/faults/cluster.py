"""A scheduler and workers that serve trial after trial. Whichever ends is started again."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Lock

from benchmarks.faults import roles
from benchmarks.faults.network import Host

N_WORKERS = 2

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([roles.__name__])
# Starting a process polls all others, and two threads that poll one at once get a wrong exit status.
_POLLING = Lock()


def exit_status(process: BaseProcess) -> int | None:
    with _POLLING:
        return process.exitcode


class Cluster:
    def __init__(self, folder: Path, hosts: list[Host]) -> None:
        folder.mkdir()
        self.folder, (self.hub, *self.hosts) = folder, hosts
        self._started: list[BaseProcess] = []
        self._start_scheduler()

    def mend(self) -> None:
        """Replace the processes that have ended, as a supervisor would."""
        if exit_status(self.scheduler) is not None:
            self._start_scheduler()
        for n, worker in enumerate(self.workers):
            if exit_status(worker) is not None:
                self.workers[n] = self._start_worker(n)

    def command(self, log: Path, *arguments: object) -> BaseProcess:
        """Start `dclust` on this cluster."""
        return self._start(log, self.hub, roles.command, *arguments, "--scheduler", self.address)

    def close(self) -> None:
        for process in self._started:
            if exit_status(process) is None:
                process.kill()

    def _start_scheduler(self) -> None:
        """The workers of an earlier scheduler are left to end by themselves."""
        (file := self.folder / "address").write_text("")
        log = self.folder / "scheduler.log"
        self.scheduler = self._start(log, self.hub, roles.scheduler, self.hub.address, file)
        while not (address := file.read_text()):
            if exit_status(self.scheduler) is not None:
                raise RuntimeError(f"The scheduler did not start. See {log}.")
            time.sleep(0.1)
        self.address = address
        self.workers = [self._start_worker(n) for n in range(len(self.hosts))]

    def _start_worker(self, n: int) -> BaseProcess:
        host, log = self.hosts[n], self.folder / f"worker{n}.log"
        return self._start(log, host, roles.worker, host.address, self.address, self.folder)

    def _start(self, log: Path, host: Host, role: Callable[..., None], *arguments: object) -> BaseProcess:
        process = _FORKS.Process(target=roles.play, args=(log, host.namespace, role, *arguments))
        with _POLLING:
            process.start()
        self._started.append(process)
        return process
