"""Fencing: one driver's writes to a run, of which none can take effect once another has replaced it.

The record names the attempt that drives the run. Whoever resumes or ends the run rewrites the record first,
and every write of an attempt is conditional, so it holds however long the driver froze on the way:

| File | Written |
|---|---|
| The record | Only over a version that names this attempt and has not ended. A complete one is final. |
| The result and the model | Once, and never replaced. See `manifest.WriteOnce`. |
| The log, the report, the manifest | Only over what was there while the record still named this attempt. |

Files are removed only from a run that can never be completed or promoted. See `retention.py`.
"""

from dclust.errors import OutputBusyError, RunCancelledError, RunEndedError
from dclust.service.store.lock import Lock
from dclust.service.store.manifest import Files, WriteOnce, entry_of, serialised
from dclust.service.store.record import Run, now
from dclust.service.store.run_store import MANIFEST, RECORD, RunStore


class Attempt:
    """One driver's hold on a run, through which all of its writes go."""

    def __init__(self, output: RunStore, run: Run, lock: Lock) -> None:
        self.output, self.run, self.lock = output, run, lock
        self.folder = output.folder_of(run.run_id)
        self.files: Files = {}  # for the manifest

    def claim(self, seen: Run | None) -> None:
        """Make the record this attempt's, provided that it is still the one `seen`, or still absent."""

        def claimed(stored: Run | None) -> Run:
            self.lock.confirm()
            if stored != seen and not (stored and stored.attempt == self.run.attempt):
                raise OutputBusyError(f"Another process has changed the run {self.run.path}.")
            return self.run

        self.run.attempt, self.run.updated = self.lock.me.token, now()
        self.lock.me.run_id = self.run.run_id
        self.output.update(self.run.run_id, claimed)

    def confirm(self) -> None:
        """Raise if the run is no longer this attempt's, or somebody has asked it to stop."""
        self._refuse_cancelled(self.require_mine())

    def require_mine(self) -> Run:
        """Return the stored record, or raise if it names another attempt or has ended."""
        return self._if_mine(self.output.read(self.run.run_id))

    def store_record(self) -> None:
        """Store the record of a run that goes on, or that has failed."""

        def renewed(stored: Run | None) -> Run:
            self.run.cancel_requested, self.run.updated = self._if_mine(stored).cancel_requested, now()
            if self.run.cancel_requested and self.run.status == "failed":
                self.run.fail(RunCancelledError("The run was cancelled."))
            return self.run

        self.output.update(self.run.run_id, renewed)

    def write(self, name: str, data: bytes) -> None:
        """Store a file that differs between attempts, such as the log."""

        def if_mine(_: bytes | None) -> bytes:
            self.require_mine()
            return data

        self.folder.update(name, if_mine)
        self.files[name] = entry_of(data)

    def write_once(self, store: str) -> WriteOnce:
        """Return the function that stores the objects of the result or of the model."""
        return WriteOnce(self.folder, store, self.files)

    def complete(self) -> None:
        """Store the manifest, and then the final record. That one write completes the run."""

        def completed(stored: Run | None) -> Run:
            if stored is None or stored.as_stored() != record:  # unless only the answer to a write was lost
                self.lock.confirm()
                self._refuse_cancelled(self._if_mine(stored))
            return self.run

        self.run.updated = now()
        record = self.run.as_stored()
        self.write(MANIFEST, serialised(self.files | {RECORD: entry_of(record)}))
        self.folder.sync_names()
        self.output.update(self.run.run_id, completed)

    def _if_mine(self, stored: Run | None) -> Run:
        if stored is None or not stored.job:
            raise RunEndedError(
                f"The record of {self.run.path} was removed or damaged while the run went on."
            )
        if stored.attempt != self.run.attempt:
            raise OutputBusyError(f"Another run has taken over {self.output}.")
        if stored.is_over:
            raise RunEndedError(f"The run has ended already, with the status {stored.status}. {stored.error}")
        return stored

    @staticmethod
    def _refuse_cancelled(stored: Run) -> None:
        if stored.cancel_requested:
            raise RunCancelledError("The run was cancelled.")
