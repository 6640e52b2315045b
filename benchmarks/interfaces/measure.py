"""Times one library on some cells, in this process."""

import subprocess
import sys
import tomllib
import traceback
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.interfaces import calls
from benchmarks.interfaces.cells import COMMANDS, Cell
from benchmarks.interfaces.inputs import Store
from benchmarks.interfaces.subjects import FUNCTIONS
from benchmarks.timing import best_time, send
from benchmarks.workload import call


def warm_seconds(action: Callable[[], object]) -> float:
    action()  # it may import or compile
    return best_time(action, most_runs=5, within_seconds=0.3)[0]


def in_memory(value):
    """A lazy result is computed. That of a fit is its labels."""
    value = getattr(value, "labels_", value)
    return value.compute() if hasattr(value, "compute") else value[:] if hasattr(value, "chunks") else value


class Timer:
    """The calls of one library on one input."""

    def __init__(self, library: str, store: Store) -> None:
        self.library, self.store, self.models = library, store, {}
        self.array = cache(store.array)
        self.calling, self.loading, self.job = cache(self._calling), cache(self._loading), cache(self._job)

    def seconds(self, cell: Cell) -> float:
        if self.library == "dclust":
            return self.job(cell) if cell.interface in COMMANDS else self.calling(cell)
        if cell.interface in COMMANDS:
            return self.job(cell._replace(interface="threads"))  # one script stands against both
        # A peer loads the arrays and then does what it does for NumPy, so each part is timed once.
        loading = sum(self.loading(name, cell.interface) for name in calls.array_names(cell))
        return loading + self.calling(cell._replace(interface="numpy"))

    def _loading(self, name: str, interface: str) -> float:
        return warm_seconds(partial(in_memory, self.array(name, interface)))

    def _calling(self, cell: Cell) -> float:
        arrays = [self.array(name, cell.interface) for name in calls.array_names(cell)]
        if cell.call in FUNCTIONS:
            function = calls.function(self.library, cell.call)
        elif cell.method == "fit":
            function = partial(self._fit, cell)
        elif cell.method == "partial_fit":
            function = partial(self._first_step, cell)
        else:
            if self._model_key(cell) not in self.models:
                self._fit(cell, self.array("data", "numpy"))
            function = getattr(self.models[self._model_key(cell)], cell.method)
        return warm_seconds(lambda: in_memory(function(*arrays)))

    def _model_key(self, cell: Cell):
        return cell.use, calls.makers(cell).get(self.library)

    def _fit(self, cell: Cell, rows):
        model = self.models[self._model_key(cell)] = calls.estimator(self.library, cell, self.store).fit(rows)
        return model

    def _first_step(self, cell: Cell, rows):
        return calls.estimator(self.library, cell, self.store).partial_fit(rows)

    def _job(self, cell: Cell) -> float:
        with TemporaryDirectory() as folder:
            job, output = Path(folder, "job.toml"), Path(folder, "out")
            if self.library == "dclust":
                call("dclust:run", tomllib.loads(calls.job_file(cell, self.store, Path(folder, "compiling"))))
                job.write_text(calls.job_file(cell, self.store, output))
                command = ["dclust", "run", job, *(["--workers", "2"] if cell.interface == "workers" else [])]
            else:
                command = [calls.__name__, self.library, str(cell), self.store.path.parent, output]
            script = partial(subprocess.run, [sys.executable, "-m", *command], capture_output=True, text=True)
            seconds, finished = best_time(script)
        if finished.returncode:
            raise RuntimeError(finished.stderr)
        return seconds


def measure(library: str, folder: Path, cells: list[Cell]) -> dict[str, float]:
    """Without the cells that fail, so that one of them does not cost all the others."""
    seconds = {}
    for shape, group in groupby(sorted(cells, key=lambda cell: cell.input), lambda cell: cell.input):
        timer = Timer(library, Store(folder, shape))
        for cell in group:
            try:
                seconds[str(cell)] = timer.seconds(cell)
            except Exception:
                print(
                    f"{cell} failed for {library}:\n{traceback.format_exc(limit=-1, chain=False)}",
                    file=sys.stderr,
                )
    return seconds


if __name__ == "__main__":
    send(measure(sys.argv[1], Path(sys.argv[2]), list(map(Cell.named, sys.argv[3:]))))
