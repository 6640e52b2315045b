"""One run, the harm that is done to it, and what must hold afterwards."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import dclust
from benchmarks.faults.cluster import N_WORKERS, Cluster, exit_status
from benchmarks.faults.network import connect
from dclust.data.storage.folder import folder_at
from dclust.service.store.lock import lock_of
from dclust.service.store.record import Run
from dclust.service.store.run_store import MODEL, RESULT

HANG_SECONDS = 150
LONGEST_PAUSE_SECONDS = 30  # beyond every limit in `roles.py`
_POLL_SECONDS = 0.25
_AFTERMATH_SECONDS = 3  # in which whatever woke may yet do harm
_OF_THE_ATTEMPT = {"run_id", "attempt", "submission", "handed_over", "interruptions", "job", "job_hash"}
_TIMES = {"created", "started", "updated", "finished", "seconds"}


class BrokenPromiseError(Exception):
    """A run hung, took back its end, or differs from the undisturbed one."""


@dataclass(frozen=True)
class Fault:
    command: str  # run or submit
    harm: str  # kill, freeze or cut
    victim: str  # worker, driver or scheduler. To cut off the scheduler is to cut off every worker.


def everything(run: Run) -> dict[str, Any]:
    """Return the record's fields, apart from times, and the bytes of the result's and the model's files."""
    record, folder = run.model_dump(exclude=_OF_THE_ATTEMPT | _TIMES), folder_at(run.path)
    record["steps"] = [step | {"seconds": 0} for step in record["steps"]]
    names = [name for name in folder.sizes() if name.startswith((RESULT, MODEL))]
    return record | {name: (folder.read(name) or b"").replace(run.run_id.encode(), b"") for name in names}


class Trial:
    def __init__(self, cluster: Cluster, job: Path, output: str, command: str) -> None:
        self.cluster, self.job, self.output, self.command = cluster, job, output, command
        self.log = job.with_name(f"{output.rpartition('/')[2]}.log")
        self.run: Run | None = None  # as `status` last showed it
        self.end: Run | None = None  # the first end that it showed since the job was last started
        self.was_rerun = False
        self._commands: list[Any] = []

    def start(self) -> None:
        """Start the job, and return once it has a record that shows this attempt."""
        before, self.end = self.run, None
        setting = f'output.store="{self.output}"'
        self._commands.append(self.cluster.command(self.log, self.command, self.job, "--set", setting))
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            status = exit_status(self._commands[-1])
            if (run := self._status()) and (before is None or run.attempt != before.attempt):
                self.run = run
                return
            if status is not None or time.monotonic() > deadline:
                raise BrokenPromiseError(f"The job did not start; its exit status is {status}.")
            time.sleep(_POLL_SECONDS)

    def watch(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Poll the run for some time, or until a condition holds. Returns whether it does."""
        deadline = time.monotonic() + seconds
        while True:
            self.cluster.mend()
            self.run = run = self._status()
            if self.end is not None and run != self.end:
                raise BrokenPromiseError(f"The run had {self.end.status}, and is now {run!r}.")
            self.end = run if run and run.is_over else None
            if (holds := bool(until())) or (left := deadline - time.monotonic()) <= 0:
                return holds
            time.sleep(min(left, _POLL_SECONDS))

    def finish(self) -> Run:
        """Return the run once it has ended, and so has every command."""
        if not self.watch(HANG_SECONDS, lambda: self.end and None not in map(exit_status, self._commands)):
            raise BrokenPromiseError(f"It hangs, with the status {self.run and self.run.status}.")
        run = dclust.wait(self.output, timeout=0)
        if self.command == "run" and exit_status(self._commands[-1]) == 0 and run.status != "succeeded":
            raise BrokenPromiseError(f"The command's exit status is 0, but the run has {run.status}.")
        return run

    def suffer(self, fault: Fault, random: Random) -> None:
        """Do the harm now, and see the run to its end. It is rerun, once, unless it succeeds."""
        # A lease runs out while its driver is frozen, so the rerun may come before that one wakes.
        is_eager = (fault.harm, fault.victim) == ("freeze", "driver") and random.random() < 0.5
        pause = 0 if fault.harm == "kill" else random.uniform(0, LONGEST_PAUSE_SECONDS)
        with self._harmed(fault, random):
            if self.watch(pause, lambda: is_eager and self.end and self.end.status != "succeeded"):
                self._rerun()
                self.watch(random.uniform(0, LONGEST_PAUSE_SECONDS), lambda: self.end)
        run = self.finish()
        self.watch(_AFTERMATH_SECONDS)
        if run.status != "succeeded" and not self.was_rerun:
            self._rerun()

    def check(self, undisturbed: dict[str, Any]) -> Run:
        """Return the run, once it has succeeded and is found to be as it should."""
        if (run := self.finish()).status != "succeeded":
            raise BrokenPromiseError(f"The rerun has {run.status}: {run.error}")
        found = everything(run)
        if differing := [key for key in found | undisturbed if found.get(key) != undisturbed.get(key)]:
            raise BrokenPromiseError(f"It differs from the undisturbed run in {differing}.")
        if damage := dclust.verify(self.output):
            raise BrokenPromiseError(f"It is damaged: {damage}")
        if dclust.load_model(self.output).run_id != run.run_id:
            raise BrokenPromiseError("It is not `latest`.")
        return run

    def _rerun(self) -> None:
        self.was_rerun = True
        self.start()

    def _status(self) -> Run | None:
        with suppress(dclust.InputError):  # there is no run yet
            return dclust.status(self.output)
        return None

    @contextmanager
    def _harmed(self, fault: Fault, random: Random) -> Iterator[None]:
        cluster, holder = self.cluster, lock_of(folder_at(self.output)).holder()
        workers = [worker.pid for worker in cluster.workers]
        # The submitter holds the lock at first, and while nobody does, either worker may be about to.
        driver = holder.pid if holder else random.choice(workers)
        if fault.command == "run":
            driver = self._commands[-1].pid
        worker = random.choice([pid for pid in workers if pid != driver])
        pid: Any = {"driver": driver, "worker": worker, "scheduler": cluster.scheduler.pid}[fault.victim]
        if fault.harm == "cut":
            ports = [workers.index(pid)] if pid in workers else range(N_WORKERS)
            for port in ports:
                connect(cluster.hub, port, False)
            try:
                yield
            finally:
                for port in ports:
                    connect(cluster.hub, port, True)
        else:
            _send(pid, signal.SIGKILL if fault.harm == "kill" else signal.SIGSTOP)
            try:
                yield
            finally:
                _send(pid, signal.SIGCONT)


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
