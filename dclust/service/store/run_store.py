"""An output's folder: where each run lies, its record, and which run `latest` names."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from dclust.data.storage.folder import WORK, Folder, folder_at
from dclust.data.storage.locations import Location
from dclust.errors import InputError
from dclust.service.store.record import FORMAT_VERSION, Run, now

LATEST = "latest"
RECORD, RESULT, MODEL, REPORT = "run.json", "result.zarr", "model.zarr", "report.html"
LOG, SKETCH, MANIFEST = "log.txt", "report.npz", "manifest.json"

_ID_FORMAT = "%Y%m%dT%H%M%S-%f"
_ID = r"\d{8}T\d{6}-\d{6}"


@dataclass(frozen=True)
class RunStore:
    folder: Folder

    @classmethod
    def at(cls, location: Location) -> Self:
        return cls(folder_at(location))

    @classmethod
    def naming(cls, location: Location, run_id: str | None = None) -> tuple[Self, str | None]:
        """Return the output and any named run, from `OUTPUT`, `OUTPUT/latest` or `OUTPUT/runs/<id>`."""
        place = folder_at(location).location.removesuffix(f"/{LATEST}")
        if named := re.fullmatch(f"(.*)/runs/({_ID})", place):
            place, run_id = named[1], run_id or named[2]
        return cls.at(place), run_id

    def __str__(self) -> str:
        return self.folder.location

    @property
    def work(self) -> Folder:
        return self.folder / WORK

    def folder_of(self, run_id: str) -> Folder:
        return self.folder / "runs" / run_id

    def checkpoints_of(self, run_id: str) -> Folder:
        return self.work / run_id

    def ids(self) -> list[str]:
        """Return the names of the runs' folders, oldest first."""
        return [name for name in (self.folder / "runs").names() if re.fullmatch(_ID, name)]

    def new_id(self) -> str:
        """Return an id that sorts after all others, even if the clock was set back."""
        earlier = [datetime.strptime(name, _ID_FORMAT).replace(tzinfo=UTC) for name in self.ids()[-1:]]
        return max([now(), *(time + timedelta(microseconds=1) for time in earlier)]).strftime(_ID_FORMAT)

    def read(self, run_id: str) -> Run | None:
        return (
            self._parsed(run_id, self.folder_of(run_id).read(RECORD)) if re.fullmatch(_ID, run_id) else None
        )

    def update(self, run_id: str, change: Callable[[Run | None], Run | None]) -> None:
        """Replace a record by `change` of the stored one, as `Folder.update` does, unless it is final."""

        def changed(data: bytes | None) -> bytes | None:
            stored = self._parsed(run_id, data)
            is_final = stored is not None and stored.is_complete
            run = change(stored)
            return None if run is None or is_final else run.as_stored()

        self.folder_of(run_id).update(RECORD, changed)

    def _parsed(self, run_id: str, data: bytes | None) -> Run | None:
        if data is None:
            return None
        path = self.folder_of(run_id).location
        try:
            fields = json.loads(data)
            if fields["format_version"] <= FORMAT_VERSION:
                return Run.model_validate(fields | {"run_id": run_id, "path": path})
        except (ValueError, KeyError, TypeError):
            return Run(run_id=run_id, status="failed", error=f"Its {RECORD} is damaged.", job={}, path=path)
        raise InputError(f"A later release of dclust wrote {path}; upgrade to read it.")

    def runs(self) -> Iterator[Run]:
        """Yield the records, newest first, as they are stored. `control.py` tells which runs are alive."""
        return filter(None, map(self.read, reversed(self.ids())))

    def latest_id(self) -> str | None:
        link = self.folder.read_link(LATEST)
        if link is not None and _linked_id(link) is None and not self.ids():
            raise InputError(f"{self}/{LATEST} does not name a run. Move it away, or choose another output.")
        return _linked_id(link)

    def latest(self) -> Run | None:
        return None if (run_id := self.latest_id()) is None else self.read(run_id)

    def point_latest(self, run_id: str, may_replace: Callable[[str | None], bool]) -> bool:
        """Make `latest` name a run if `may_replace` holds for its present id, and say whether it did."""
        answers = []

        def target(link: bytes | None) -> bytes | None:
            answers.append(may_replace(_linked_id(link)))
            return f"runs/{run_id}".encode() if answers[-1] else None

        self.folder.update_link(LATEST, target)
        return answers[-1]


def _linked_id(link: bytes | None) -> str | None:
    named = re.search(rf"runs/({_ID})/*\s*$", (link or b"").decode(errors="replace"))
    return named[1] if named else None


def complete_run(location: Location, run_id: str | None = None) -> Run:
    """Return the run at an output's `latest`, or at `OUTPUT/runs/<run id>`. It is resolved once."""
    output, run_id = RunStore.naming(location, run_id)
    run = output.read(run_id) if run_id else output.latest()
    if run is None:
        wanted = f"run {run_id}" if run_id else "run that has succeeded"
        raise InputError(
            f"{output} holds no {wanted}. `dclust runs {shlex.quote(str(output))}` lists its runs."
        )
    if not run.is_complete:
        reason = f"Its status is {run.status}." if run.job else run.error
        raise InputError(f"The run {run.run_id} in {output} has no result. {reason}")
    return run
