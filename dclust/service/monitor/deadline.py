"""A job's `timeout`. It counts from before the job is planned."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass
from datetime import datetime
from math import inf
from threading import TIMEOUT_MAX, Thread
from typing import Self, TypeVar

from dclust.errors import RunTimeoutError
from dclust.report.wording import format_duration
from dclust.service.job.durations import parse_duration
from dclust.service.job.schema import Job
from dclust.service.store.record import now

T = TypeVar("T")


@dataclass(frozen=True)
class Deadline:
    """When a job started, and how long it may take."""

    started: datetime
    seconds: float

    @classmethod
    def of(cls, job: Job, started: datetime | None = None) -> Self:
        return cls(started or now(), inf if job.timeout is None else parse_duration(job.timeout))

    @property
    def seconds_left(self) -> float:
        return self.seconds - (now() - self.started).total_seconds()

    def error(self) -> RunTimeoutError:
        return RunTimeoutError(f"The job's timeout of {format_duration(self.seconds)} has passed.")

    def within(self, work: Callable[[], T]) -> T:
        """Run work that writes nothing, or raise at the deadline. A stuck read is left to its thread."""
        if self.seconds > TIMEOUT_MAX:
            return work()
        answer: Future[T] = Future()

        def attempt() -> None:
            try:
                answer.set_result(work())
            except BaseException as error:
                answer.set_exception(error)

        Thread(target=copy_context().run, args=[attempt], name="dclust-planning", daemon=True).start()
        if wait([answer], max(0, self.seconds_left)).not_done:
            raise self.error()
        return answer.result()
