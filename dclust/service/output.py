"""An output: its runs, and which of them is `latest`."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from dclust.data.storage import Location
from dclust.errors import InputError
from dclust.service.folder import TEMPORARY, Directory, Folder, folder_at
from dclust.service.record import FORMAT_VERSION, Run, now

LATEST = "latest"
RECORD, RESULT, MODEL, REPORT = "run.json", "result.zarr", "model.zarr", "report.html"
LOG, CHECKPOINTS, CANCEL = "log.txt", "checkpoints", "cancel"
SKETCH = "report.npz"

_ID_FORMAT = "%Y%m%dT%H%M%S-%f"
_ID = r"\d{8}T\d{6}-\d{6}"


@dataclass(frozen=True)
class RunStore:
    folder: Folder

    @classmethod
    def at(cls, location: Location) -> Self:
        return cls(folder_at(location))

    def __str__(self) -> str:
        return self.folder.location

    def folder_of(self, run_id: str) -> Folder:
        return self.folder / "runs" / run_id

    def _ids(self) -> list[str]:
        return [name for name in (self.folder / "runs").names() if re.fullmatch(_ID, name)]

    def new_id(self) -> str:
        """Ids sort as their runs began, even if the clock was set back."""
        earlier = [datetime.strptime(name, _ID_FORMAT).replace(tzinfo=UTC) for name in self._ids()[-1:]]
        return max([now(), *(time + timedelta(microseconds=1) for time in earlier)]).strftime(_ID_FORMAT)

    def read(self, run_id: str) -> Run | None:
        folder = self.folder_of(run_id)
        if not re.fullmatch(_ID, run_id) or (data := folder.read(RECORD)) is None:
            return None
        try:
            fields = json.loads(data)
            if fields["format_version"] <= FORMAT_VERSION:
                return Run.model_validate(fields | {"run_id": run_id, "path": folder.location})
        except (ValueError, KeyError, TypeError):
            error = f"Its {RECORD} is damaged."
            return Run(run_id=run_id, status="failed", error=error, job={}, path=folder.location)
        raise InputError(f"A later release of dclust wrote {folder.location}; upgrade to read it.")

    def write(self, run: Run) -> None:
        run.updated = now()
        self.folder_of(run.run_id).write(RECORD, run.model_dump_json(indent=2).encode() + b"\n")

    def runs(self) -> Iterator[Run]:
        """Newest first, as they are stored. `dclust.service.control` tells which are really alive."""
        return filter(None, map(self.read, reversed(self._ids())))

    def is_cancelled(self, run_id: str) -> bool:
        return self.folder_of(run_id).read(CANCEL) is not None

    def latest(self) -> Run | None:
        target = self.folder.read_link(LATEST)
        if target is not None and not re.search(f"runs/{_ID}$", target.rstrip("/")):
            raise InputError(f"{self}/{LATEST} does not name a run. Move it away, or choose another output.")
        return None if target is None else self.read(Path(target).name)

    def publish(self, run: Run) -> None:
        self.folder.write_link(LATEST, f"runs/{run.run_id}")

    def discard_work(self, run_id: str) -> None:
        """Free what an unfinished run has written, but for its record and log."""
        for name in (CHECKPOINTS, RESULT, MODEL, REPORT, SKETCH):
            self.folder_of(run_id).remove(name)

    def prune(self, keep: int) -> None:
        """Remove all but the newest runs and `latest`. Whatever else lies in their folders stays."""
        latest = self.latest()
        for run in list(self.runs())[keep:]:
            folder = self.folder_of(run.run_id)
            is_link = isinstance(folder, Directory) and folder.path.is_symlink()
            if is_link or not run.job or (latest and run.run_id == latest.run_id):
                continue
            self.discard_work(run.run_id)
            # The record goes last, so that a removal that is cut short is taken up again.
            temporary = [name for name in folder.names() if name.startswith(TEMPORARY)]
            for name in [*temporary, LOG, CANCEL, RECORD]:
                folder.remove(name)
            folder.remove_if_empty()


def complete_run(location: Location, run_id: str | None = None) -> Run:
    """The run at an output's `latest`, or at `OUTPUT/runs/<run id>`. It is resolved once."""
    place = folder_at(location).location.removesuffix(f"/{LATEST}")
    if named := re.fullmatch(f"(.*)/runs/({_ID})", place):
        place, run_id = named[1], run_id or named[2]
    output = RunStore.at(place)
    run = output.read(run_id) if run_id else output.latest()
    if run is None:
        wanted = f"run {run_id}" if run_id else "run that has succeeded"
        raise InputError(
            f"{output} holds no {wanted}. `dclust runs {shlex.quote(str(output))}` lists its runs."
        )
    if not run.is_complete:
        raise InputError(f"The run {run.run_id} in {output} has no result: its status is {run.status}.")
    return run
