"""Watches a run: progress, the log, checkpoints, the heartbeat, cancellation and the deadline."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import TypeVar

from dclust.engine.context import Observer
from dclust.errors import OutputBusyError, RunCancelledError, RunEndedError
from dclust.service.monitor.deadline import Deadline
from dclust.service.monitor.display import Display
from dclust.service.store.attempt import Attempt
from dclust.service.store.checkpoints import Checkpoints
from dclust.service.store.record import Progress, Run, now
from dclust.service.store.run_store import LOG

T = TypeVar("T")

TICK_SECONDS = 0.25
_TICKS_PER_BEAT = 6
# A stage that goes on says so at this interval, however short or long its passes.
_LOG_SECONDS = 10
# This long after it should have stopped, a run that is stuck in a library call or a read is given up.
_OVERDUE_SECONDS = 30
_STOPS = (OutputBusyError, RunCancelledError, RunEndedError)


class Monitor(Observer):
    """The observer of a run. Its own thread does the writing, so that passes never wait for storage."""

    def __init__(self, attempt: Attempt, display: Display, deadline: Deadline) -> None:
        self.attempt, self.output, self.run = attempt, attempt.output, attempt.run
        self.display, self.deadline = display, deadline
        self.checkpoints: Checkpoints | None = None
        self._lines = (attempt.folder.read(LOG) or b"").decode(errors="replace").splitlines()
        self._n_lines_stored = len(self._lines)
        self._stage, self._n_stages, self._n_passes = "starting", 0, 0
        self._last_line = self._last_untroubled = time.monotonic()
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
        self._stage, self._n_stages, self._n_passes = stage, self._n_stages + 1, 0
        self.log(stage)
        self.advance(0, 0)

    def previous_run(self) -> Run | None:
        """Return the record of the night before, if this run goes on from one."""
        return self.output.read(self.run.previous_run) if self.run.previous_run else None

    def checkpointed(self, work: Callable[[], T]) -> tuple[T, float]:
        """Return what the stage's work gives, and its seconds. Once it is done, a later attempt skips it."""

        def measured() -> tuple[T, float, list[str]]:
            began, n_warnings = time.perf_counter(), len(self.run.warnings)
            return work(), time.perf_counter() - began, self.run.warnings[n_warnings:]

        if f"{self._n_stages}" in (self.checkpoints or ()):
            self.log(f"{self._stage}: taken from a checkpoint")
        result, seconds, warnings = self._remember(f"{self._n_stages}", measured)
        for message in warnings:
            self.warn(message)
        return result, seconds

    def run_pass(self, name: str, compute: Callable[[], T]) -> T:
        self._n_passes += 1
        self.advance(0, 0)
        return self._remember(f"{self._n_stages}-{self._n_passes}-{name}", compute)

    def choose(self, name: str, value: T) -> T:
        return self._remember(f"{self._n_stages}-{self._n_passes}-{name}", lambda: value)

    def _remember(self, key: str, compute: Callable[[], T]) -> T:
        return compute() if self.checkpoints is None else self.checkpoints.remember(key, compute)

    def advance(self, done: int, total: int) -> None:
        self.check()
        stage = f"{self._stage}, pass {self._n_passes}" if self._n_passes else self._stage
        last = self.run.progress
        since = last.since if last and (last.stage, last.done) == (stage, done) else now()
        self.run.progress = Progress(stage=stage, done=done, total=total, since=since)
        self.display.progress(self.run.progress)
        if time.monotonic() - self._last_line > _LOG_SECONDS:
            self.log(stage + (f": {done} of {total} tasks" if total > 1 else ""))

    def check(self) -> None:
        if self._stop is not None:
            raise self._stop

    def check_now(self) -> None:
        """Raise if the run must stop, without the delay of the thread."""
        self.check()
        if self.deadline.seconds_left < 0:
            raise self.deadline.error()
        self.attempt.confirm()

    def store_log(self) -> None:
        if len(lines := list(self._lines)) > self._n_lines_stored:
            self.attempt.write(LOG, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
            self._n_lines_stored = len(lines)

    def store(self) -> None:
        """Write the new checkpoints, the log and the record."""
        try:
            if self.checkpoints is not None:
                self.checkpoints.flush()
            self.store_log()
        finally:  # on a disk that is all but full, the record matters most
            self.attempt.store_record()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.attempt.lock.confirm()  # from now on, whoever takes the lock finds this run's record and ends it
        self.check_now()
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
            if self._stop is None:
                self._last_untroubled = time.monotonic()
            elif time.monotonic() - self._last_untroubled >= _OVERDUE_SECONDS:
                return self._give_up(self._stop)
            if self.deadline.seconds_left < 0:
                self._stop = self._stop or self.deadline.error()
            # Storage that stays out of order fails the run when its result is written.
            with suppress(OSError, ValueError):
                try:
                    if next(ticks) % _TICKS_PER_BEAT == 0:
                        self.attempt.lock.confirm()
                        self.store()
                    self.attempt.confirm()
                except _STOPS as error:
                    self._stop = self._stop or error
        return None

    def _give_up(self, error: Exception) -> None:
        """End the run and free the output, though the driver's thread has not come back."""
        self.run.fail(error)
        with suppress(OSError, ValueError, *_STOPS):
            self.store()
        with suppress(OSError):
            self.attempt.lock.release()
        self.display.give_up(error)
