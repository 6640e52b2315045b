"""run.json: what a run did, and how far it has come."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from dclust.errors import InputError, RunCancelledError, RunTimeoutError, explain

FORMAT_VERSION = 2  # a complete run of format 1 has no manifest

Status = Literal["queued", "running", "succeeded", "rejected", "failed", "cancelled"]
ErrorKind = Literal["input", "timeout", "died", "other"]


def now() -> datetime:
    return datetime.now(UTC)


class Progress(BaseModel):
    stage: str
    done: int = 0  # tasks of the current pass
    total: int = 0
    since: datetime | None = None  # when it last moved


class Run(BaseModel):
    """The record of one run, as in its `run.json`. The manual's page on outputs describes every field.

    Attributes
    ----------
    run_id : str
        The run's name in its output.
    status : {"queued", "running", "succeeded", "rejected", "failed", "cancelled"}
        How far it has come. A rejected run is complete, but missed the job's requirements.
    error : str or None
        Why it failed.
    n_rows, n_missing_rows, n_clusters : int or None
        All selected rows, those labelled -2, and the clusters that have rows.
    cluster_sizes : dict of str to int
        The rows in each cluster, by its id.
    metrics : dict of str to float
        Each metric's value, by name.
    steps : list of dict
        For each step, its `use`, its `seconds` and what it found.
    warnings : list of str
        What the user should know.
    path : str
        The run's folder or URL.
    up_to_date : bool
        Whether a nightly job found this run still current, and so made no other.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> run.n_rows, run.n_clusters, run.is_complete
    (5, 2, True)
    """

    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    run_id: str
    status: Status
    error: str | None = None
    error_kind: ErrorKind | None = None

    created: datetime = Field(default_factory=now)
    started: datetime | None = None
    updated: datetime = Field(default_factory=now)
    finished: datetime | None = None
    seconds: float | None = None
    progress: Progress | None = None
    submission: str | None = None  # shared by every copy of a submitted run's driver
    handed_over: bool = False  # whether the scheduler is known to have a queued run
    attempt: str | None = None  # the one driver that may write the run
    cancel_requested: bool = False
    forced: bool = False
    interruptions: list[str] = []

    job: dict[str, Any]
    job_hash: str = ""
    input_fingerprint: str | None = None
    input_snapshot: str | None = None  # of an Icechunk repository
    model_run: str | None = None  # the run whose model was applied, or was the starting point
    previous_run: str | None = None  # the night before

    n_rows: int | None = None  # missing ones included
    n_missing_rows: int | None = None
    n_valid_rows: int | None = None
    n_new_rows: int | None = None
    n_features: int | None = None
    n_clusters: int | None = None
    n_noise_rows: int | None = None
    cluster_sizes: dict[str, int] = {}
    first_cluster_id: int = 0  # the lowest that a cluster may get if it continues no other
    next_cluster_id: int = 0
    outlier_share: float | None = None
    metrics: dict[str, float | None] = {}
    metric_details: dict[str, dict[str, Any]] = {}
    steps: list[dict[str, Any]] = []
    comparison: list[dict[str, Any]] = []
    drift: dict[str, Any] | None = None
    report: str | None = None  # the file's name, if the run drew one
    unmet: list[str] = []
    warnings: list[str] = []
    versions: dict[str, str] = {}

    # Not stored: where the run lies, and whether a nightly job found it still current.
    path: str = Field(default="", exclude=True)
    up_to_date: bool = Field(default=False, exclude=True)

    @property
    def is_over(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def is_complete(self) -> bool:
        """Whether its result and model are whole."""
        return self.status in ("succeeded", "rejected")

    @property
    def stalled_seconds(self) -> float | None:
        """How long a run that goes on has made no progress."""
        since = self.progress.since if self.progress else None
        return None if self.is_over else (now() - (since or self.updated)).total_seconds()

    def as_stored(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"

    def end(self, status: Status, error: str | None = None, kind: ErrorKind | None = None) -> None:
        self.finished, self.progress, self.error, self.error_kind = now(), None, error, kind
        self.seconds = round((self.finished - (self.started or self.finished)).total_seconds(), 3)
        self.status = status

    def fail(self, error: BaseException) -> None:
        if isinstance(error, RunCancelledError | KeyboardInterrupt):
            self.end("cancelled", explain(error))
        elif isinstance(error, RunTimeoutError):
            self.end("failed", explain(error), "timeout")
        else:
            self.end("failed", explain(error), "input" if isinstance(error, InputError) else "other")
