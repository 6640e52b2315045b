"""Times every call through every interface, beside the best peer that is installed.

A cell is CALL/INTERFACE/SIZE/DTYPE, such as pca.transform/zarr/large/uint8 or gmm.job/workers/tiny/float64.
A peer must load a Dask array or a store first; for a job it is a script that reads the store, fits and
stores the result. Each library goes through all its cells in one process.
"""

import argparse
import json
import subprocess
import sys
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.interfaces.calls import makers
from benchmarks.interfaces.cells import Cell, balanced_cells, every_cell
from benchmarks.interfaces.inputs import Store
from benchmarks.interfaces.tables import Result, details, summary


def time_library(library: str, folder: str, cells: list[Cell]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.interfaces.measure", library, folder]
    started = perf_counter()
    printed = subprocess.check_output(command, input=" ".join(map(str, cells)), text=True)
    print(f"{library}: {len(cells)} cells in {perf_counter() - started:.0f} s", file=sys.stderr)
    return json.loads(printed.splitlines()[-1])


def run(cells: list[Cell]) -> list[Result]:
    libraries = sorted(filter(find_spec, {library for cell in cells for library in makers(cell)}))
    with TemporaryDirectory() as folder:
        for shape in {cell.input for cell in cells}:
            Store(Path(folder), shape).write()
        ours = time_library("dclust", folder, cells)
        peers = {
            name: time_library(name, folder, [c for c in cells if name in makers(c)]) for name in libraries
        }
    return [
        Result(
            cell, ours[str(cell)], {name: peers[name][str(cell)] for name in peers if name in makers(cell)}
        )
        for cell in cells
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cells, with wildcards")
    parser.add_argument(
        "--all", action="store_true", help="choose from the whole grid, not from a four-minute sample of it"
    )
    parser.add_argument(
        "--each", action="store_true", help="list every cell, not only those that a peer wins"
    )
    options = parser.parse_args()

    grid = every_cell() if options.all else balanced_cells()
    cells = [cell for cell in grid if any(fnmatch(str(cell), pattern) for pattern in options.patterns)]
    if not cells:
        parser.error(f"no cell matches {' '.join(options.patterns)}; --all has more of them")
    results = run(cells)
    print(summary(results), details([r for r in results if options.each or r.is_lost]), sep="\n\n")


if __name__ == "__main__":
    main()
