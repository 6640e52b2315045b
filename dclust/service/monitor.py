"""Watches a run: progress, the log, checkpoints, the heartbeat, cancellation and the deadline."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import TypeVar

from dclust.engine.context import Observer, active_client
from dclust.report.wording import format_duration
from dclust.service.checkpoints import Checkpoints
from dclust.service.deadline import Deadline
from dclust.service.display import Display
from dclust.service.errors import ClusterError, OutputBusyError, RunCancelledError
from dclust.service.lock import Lock
from dclust.service.output import LOG, RunStore
from dclust.service.record import Progress, Run, now

T = TypeVar("T")

TICK_SECONDS = 0.25
_TICKS_PER_BEAT = 6
# A stage that goes on says so at this interval, however short or long its passes.
_LOG_SECONDS = 10
_CLUSTER_SECONDS = 2
# Past its deadline and this, a run that is stuck in a library call or a read gives up its output.
_OVERDUE_SECONDS = 30


class Monitor(Observer):
    """Its own thread does the writing, so that passes never wait for storage."""

    def __init__(
        self,
        output: RunStore,
        run: Run,
        lock: Lock,
        display: Display,
        deadline: Deadline,
        wait_seconds: float,
    ) -> None:
        self.output, self.run, self.lock, self.display = output, run, lock, display
        self.deadline, self.wait_seconds = deadline, wait_seconds
        self.checkpoints: Checkpoints | None = None
        self._folder = output.folder_of(run.run_id)
        self._lines = (self._folder.read(LOG) or b"").decode(errors="replace").splitlines()
        self._n_lines_stored = len(self._lines)
        self._stage, self._n_stages, self._n_passes = "starting", 0, 0
        self._last_line = self._last_worker = self._last_look = time.monotonic()
        self._stop: Exception | None = None
        self._ended = threading.Event()

    def log(self, line: str, show: bool = True) -> None:
        self._lines.append(f"{now():%Y-%m-%dT%H:%M:%SZ} {line}")
        self._last_line = time.monotonic()
        if show:
            self.display.log(line)

    def warn(self, message: str) -> None:
        if message not in self.run.warnings:
            self.run.warnings.append(message)
            self.log(f"Warning: {message}")

    def begin(self, stage: str) -> None:
        self.check()
        self.lock.confirm()  # a driver that was frozen may have been replaced
        self._stage, self._n_stages, self._n_passes = stage, self._n_stages + 1, 0
        self.log(stage)
        self.advance(0, 0)

    def stage(self, name: str, work: Callable[[], T]) -> tuple[T, float]:
        """What some work gives, and its seconds. Once it is done, a later attempt skips it."""
        self.begin(name)

        def measured() -> tuple[T, float, list[str]]:
            began, n_warnings = time.perf_counter(), len(self.run.warnings)
            return work(), time.perf_counter() - began, self.run.warnings[n_warnings:]

        if f"{self._n_stages}" in (self.checkpoints or ()):
            self.log(f"{name}: taken from a checkpoint")
        result, seconds, warnings = self._remember(f"{self._n_stages}", measured)
        for message in warnings:
            self.warn(message)
        return result, seconds

    def run_pass(self, name: str, compute: Callable[[], T]) -> T:
        self._n_passes += 1
        self.advance(0, 0)
        return self._remember(f"{self._n_stages}-{self._n_passes}-{name}", compute)

    def _remember(self, key: str, compute: Callable[[], T]) -> T:
        return compute() if self.checkpoints is None else self.checkpoints.remember(key, compute)

    def advance(self, done: int, total: int) -> None:
        self.check()
        stage = f"{self._stage}, pass {self._n_passes}" if self._n_passes else self._stage
        self.run.progress = Progress(stage=stage, done=done, total=total)
        self.display.progress(self.run.progress)
        if time.monotonic() - self._last_line > _LOG_SECONDS:
            self.log(stage + (f": {done} of {total} tasks" if total > 1 else ""))
        if total and time.monotonic() - self._last_look > _CLUSTER_SECONDS:
            self._look_for_workers()

    def check(self) -> None:
        if self._stop is not None:
            raise self._stop

    def last_check(self) -> None:
        """Before a run is published, without the delay of the thread."""
        self._look_for_stop()
        self.check()

    def _look_for_workers(self) -> None:
        """Dask would wait for ever."""
        client, gap = active_client(), time.monotonic() - self._last_look
        self._last_look += gap
        if client is None or gap > 2 * _CLUSTER_SECONDS or client.scheduler_info(n_workers=1)["workers"]:
            self._last_worker = self._last_look
        elif self._last_look - self._last_worker > self.wait_seconds:
            raise ClusterError(f"The cluster has had no worker for {format_duration(self.wait_seconds)}.")

    def _look_for_stop(self) -> None:
        if self.deadline.seconds_left < 0:
            self._stop = self.deadline.error()
        elif self.output.is_cancelled(self.run.run_id):
            self._stop = RunCancelledError("The run was cancelled.")

    def store(self) -> None:
        """Write the log, the new checkpoints and the record."""
        self.lock.confirm()
        # On a disk that is all but full, the record matters more than the log.
        with suppress(OSError):
            if len(lines := list(self._lines)) > self._n_lines_stored:
                self._folder.write(LOG, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
                self._n_lines_stored = len(lines)
        self.output.write(self.run)
        if self.checkpoints is not None:
            self.checkpoints.flush()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.last_check()
        self.store()
        thread = threading.Thread(target=self._watch, name="dclust-monitor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()

    def _watch(self) -> None:
        ticks = count(1)
        while not self._ended.wait(TICK_SECONDS):
            # Storage that stays out of order fails the run when its result is written.
            with suppress(OSError, ValueError):
                try:
                    self._look_for_stop()
                    if self.deadline.seconds_left < -_OVERDUE_SECONDS:
                        self._give_up()
                    elif next(ticks) % _TICKS_PER_BEAT == 0:
                        self.store()
                except OutputBusyError as error:
                    self._stop = self._stop or error
                    return

    def _give_up(self) -> None:
        assert self._stop is not None
        self.run.fail(self._stop)
        self.store()
        self.lock.release()
