"""history.json: which runs of an output have been `latest`, and which cluster ids it has used.

It outlives any run that is pruned or damaged. If it is lost itself, it is worked out from the runs.
"""

from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from dclust.errors import InputError
from dclust.service.store.record import Run
from dclust.service.store.run_store import RunStore

HISTORY = "history.json"


class History(BaseModel):
    format_version: int = 1
    is_nightly: bool  # whether a nightly job has completed here, so that every job carries the ids on
    next_cluster_id: int
    published: list[str]  # a night goes on from the last of these that is whole

    def add(self, run: Run, is_published: bool) -> None:
        self.is_nightly |= run.job.get("nightly") is not None
        self.next_cluster_id = max(self.next_cluster_id, run.next_cluster_id)
        if is_published and run.run_id not in self.published:
            self.published.append(run.run_id)


def stored_history(output: RunStore) -> History | None:
    return _parsed(output.folder.read(HISTORY))


def is_nightly(output: RunStore) -> bool:
    return (stored_history(output) or _rebuilt(output)).is_nightly


def update_history(output: RunStore, change: Callable[[History], object]) -> History:
    """Let `change` alter the history, store it if it differs, and return it."""
    versions = []

    def changed(data: bytes | None) -> bytes | None:
        versions.append(history := _parsed(data) or _rebuilt(output))
        change(history)
        new = history.model_dump_json(indent=2).encode() + b"\n"
        return None if new == data else new

    output.folder.update(HISTORY, changed)
    return versions[-1]


def restore_history(output: RunStore) -> History:
    """Return the history, which is worked out and stored first if it is absent or damaged."""
    return update_history(output, lambda history: None)


def awaits_publishing(output: RunStore, run: Run, history: History | None) -> bool:
    """Return whether a run has succeeded, and `latest` has yet to name it."""
    is_new = run.status == "succeeded" and history is not None and run.run_id not in history.published
    return is_new and (output.latest_id() or "") < run.run_id


def publish(output: RunStore, run: Run) -> History:
    """Enter a complete run in the history, and make it `latest` if it has succeeded.

    Anybody may do so, any number of times, for a driver that died or froze after the final record.
    """
    has_moved = output.point_latest(
        run.run_id, lambda _: awaits_publishing(output, run, stored_history(output))
    )
    history = update_history(output, lambda history: history.add(run, run.status == "succeeded"))
    # To an object store, a `latest` that was promoted back while this process froze looks untouched.
    if has_moved and history.published[-1] != run.run_id:
        output.point_latest(history.published[-1], lambda named: named == run.run_id)
    return history


def _parsed(data: bytes | None) -> History | None:
    with suppress(ValidationError):
        return History.model_validate_json(data or b"")
    return None


def _rebuilt(output: RunStore) -> History:
    history, latest_id = History(is_nightly=False, next_cluster_id=0, published=[]), output.latest_id()
    for run in reversed(list(output.runs())):
        if run.is_complete:
            history.add(run, run.status == "succeeded" or run.run_id == latest_id)
    for run_id in output.ids():
        if (record := output.read(run_id)) is None or not record.job:
            history.next_cluster_id = max(history.next_cluster_id, _next_id_in_model(output, run_id))
    history.published.sort(key=lambda run_id: run_id == latest_id)
    return history


def _next_id_in_model(output: RunStore, run_id: str) -> int:
    """Return the id after the highest in the model of a run that has lost its record."""
    from dclust.service.store.model import model_at

    with suppress(InputError):
        return int(model_at(output.folder_of(run_id).location).cluster_ids.max(initial=-1)) + 1
    return 0
