"""Removing what runs have written, and pinning a run against that.

A frozen process may carry out a removal at any later time. So the run is first marked, and nothing that
is marked is resumed, promoted or pinned. Only if the lock is still held after that are files removed.
"""

from dclust.data.storage.folder import TEMPORARY, Directory
from dclust.errors import InputError, OutputBusyError
from dclust.service.store.history import History
from dclust.service.store.lock import Lock
from dclust.service.store.run_store import LOG, MANIFEST, MODEL, RECORD, REPORT, RESULT, SKETCH, RunStore

PINS = "pins"

_MARK = ".discarded"
_FORMAT_1_WORK = ("checkpoints", "cancel")  # these lay in the run's folder


def is_discarded(output: RunStore, run_id: str) -> bool:
    return output.work.read(run_id + _MARK) is not None


def discard(output: RunStore, run_id: str, lock: Lock) -> bool:
    """Free what a run has written, but for its record and log. Returns False, instead, if it is pinned."""
    lock.confirm()
    was_marked = is_discarded(output, run_id)
    output.work.create(run_id + _MARK, b"")  # empty, so that a full disk has room for it
    try:
        lock.confirm()
        is_spared = not was_marked and run_id in pinned(output)
    except OutputBusyError:
        if not was_marked:
            output.work.remove(run_id + _MARK)
        raise
    if is_spared:
        output.work.remove(run_id + _MARK)
        return False
    output.work.remove(run_id)
    for name in (RESULT, MODEL, REPORT, SKETCH, MANIFEST, *_FORMAT_1_WORK):
        output.folder_of(run_id).remove(name)
    return True


def prune(output: RunStore, keep: int, history: History, lock: Lock) -> None:
    """Remove all but the newest runs, `latest` and the pinned ones. Other files in their folders stay."""
    spared = {output.latest_id(), *pinned(output)}
    runs = [(run_id, output.read(run_id)) for run_id in reversed(output.ids())]
    ours = [run_id for run_id, run in runs if (run and run.job) or run_id in history.published]
    for run_id in ours[keep:]:
        folder = output.folder_of(run_id)
        is_link = isinstance(folder, Directory) and folder.path.is_symlink()
        if is_link or run_id in spared or not discard(output, run_id, lock):
            continue
        # The record goes last, so that a removal that is cut short is taken up again.
        for name in [*(name for name in folder.names() if name.startswith(TEMPORARY)), LOG, RECORD]:
            folder.remove(name)
        folder.remove_if_empty()
        output.work.remove(run_id + _MARK)


def clear_work(output: RunStore, run_id: str, lock: Lock) -> None:
    """Remove the checkpoints of all runs but one, and temporary files. Nothing relies on either for long."""
    names = [name for name in output.work.names() if name != run_id and not name.endswith(_MARK)]
    lock.confirm()
    for name in names:
        output.work.remove(name)


def pinned(output: RunStore) -> list[str]:
    return (output.folder / PINS).names()


def pin_run(output: RunStore, run_id: str) -> None:
    """Spare a run from `keep`. It needs no lock, since a removal looks for the pin after leaving its mark."""
    (output.folder / PINS).create(run_id, b"")
    if is_discarded(output, run_id) or output.read(run_id) is None:
        unpin_run(output, run_id)
        raise InputError(f"The run {run_id} is being removed from {output}.")


def unpin_run(output: RunStore, run_id: str) -> None:
    (output.folder / PINS).remove(run_id)
