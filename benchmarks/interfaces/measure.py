"""Times one library on the cells named on standard input, and prints their seconds as JSON."""

import json
import subprocess
import sys
import warnings
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.interfaces import calls
from benchmarks.interfaces.cells import COMMANDS, Cell, Input
from benchmarks.interfaces.inputs import Store

MAX_REPEATS = 5
REPEAT_FOR_SECONDS = 0.3


def seconds_of(call) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


def best_seconds(call, least_repeats: int) -> float:
    times: list[float] = []
    while len(times) < least_repeats or (len(times) < MAX_REPEATS and sum(times) < REPEAT_FOR_SECONDS):
        times.append(seconds_of(call))
    return min(times)


def in_memory(value):
    return value.compute() if hasattr(value, "compute") else value[:] if hasattr(value, "chunks") else value


class Timer:
    """The calls of one library on one input."""

    def __init__(self, library: str, store: Store) -> None:
        self.library, self.store = library, store
        self.array = lru_cache(store.array)
        self.models: dict = {}
        self.known: dict = {}

    def seconds(self, cell: Cell) -> float:
        if cell.interface in COMMANDS:
            return self.job(cell)
        if self.library == "dclust":
            call = self.call(cell)
            call()  # it may compile
            return best_seconds(call, 2)
        # A peer loads the arrays and then does what it does for NumPy, so each part is timed once.
        parts = {cell.call: partial(self.call, cell._replace(interface="numpy"))}
        for name in calls.array_names(cell):
            parts[name, cell.interface] = partial(partial, in_memory, self.array(name, cell.interface))
        for key in parts.keys() - self.known.keys():
            self.known[key] = best_seconds(parts[key](), 1 if cell.size == "large" else 2)
        return sum(self.known[key] for key in parts)

    def call(self, cell: Cell):
        """Lazy results are computed, a fit's labels among them."""
        arrays = [self.array(name, cell.interface) for name in calls.array_names(cell)]
        if cell.method == "fit":
            return lambda: in_memory(getattr(self.fit(cell, *arrays), "labels_", None))
        if cell.use == "metrics":
            function = calls.metric(self.library, cell.method)
        else:
            model = self.models.get(self.model_key(cell)) or self.fit(cell, self.array("data", "numpy"))
            function = getattr(model, cell.method)
        return lambda: in_memory(function(*arrays))

    def model_key(self, cell: Cell):
        return cell.use, calls.makers(cell).get(self.library)

    def fit(self, cell: Cell, rows):
        model = self.models[self.model_key(cell)] = calls.estimator(self.library, cell, self.store).fit(rows)
        return model

    def job(self, cell: Cell) -> float:
        with TemporaryDirectory() as folder:
            job, output = Path(folder, "job.toml"), Path(folder, "out")
            if self.library == "dclust":
                job.write_text(calls.job_file(cell, self.store, output))
                command = ["dclust", "run", job, *(["--workers", "2"] if cell.interface == "workers" else [])]
            else:
                command = [calls.__name__, self.library, str(cell), self.store.path.parent, output]
            started = perf_counter()
            finished = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
            if finished.returncode:
                raise RuntimeError(f"{cell} failed for {self.library}:\n{finished.stderr}")
            return perf_counter() - started


def measure(library: str, folder: Path, cells: list[Cell]) -> dict[str, float]:
    by_input: dict[Input, list[Cell]] = {}
    # Jobs go last, when the calls have compiled their kernels.
    for cell in sorted(cells, key=lambda cell: (cell.input, cell.interface in COMMANDS)):
        by_input.setdefault(cell.input, []).append(cell)
    seconds = {}
    for shape, group in by_input.items():
        timer = Timer(library, Store(folder, shape))
        seconds |= {str(cell): timer.seconds(cell) for cell in group}
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = [Cell.named(name) for name in sys.stdin.read().split()]
    print("\n" + json.dumps(measure(sys.argv[1], Path(sys.argv[2]), chosen)))
