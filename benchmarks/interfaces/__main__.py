"""Times every call through every interface, beside the best peer that is installed.

A cell is CALL/INTERFACE/SIZE/DTYPE, such as pca.transform/zarr/large/uint8 or gmm.job/workers/tiny/float64.
A peer must load a Dask array or a store first; for a job it is a script that reads the store, fits and
stores the result. Each library goes through all its cells in one process, and each call is timed after a
first run. A job is timed once, with its kernels compiled and with its report.
"""

import argparse
import sys
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.interfaces.calls import makers
from benchmarks.interfaces.cells import Cell, balanced_cells, every_cell
from benchmarks.interfaces.inputs import Store
from benchmarks.interfaces.tables import Result, print_tables
from benchmarks.timing import in_own_process


def time_libraries(cells: list[Cell]) -> dict[Cell, dict[str, float | None]]:
    """Each cell's seconds by library, or None where that failed."""
    seconds: dict[Cell, dict[str, float | None]] = {cell: {} for cell in cells}
    peers = sorted(filter(find_spec, {library for cell in cells for library in makers(cell)}))
    with TemporaryDirectory() as folder:
        for shape in {cell.input for cell in cells}:
            Store(Path(folder), shape).write()
        for library in ["dclust", *peers]:
            own, started = [c for c in cells if library in ("dclust", *makers(c))], perf_counter()
            found = in_own_process("benchmarks.interfaces.measure", library, folder, *map(str, own))
            print(f"{library}: {len(own)} cells in {perf_counter() - started:.0f} s", file=sys.stderr)
            for cell in own:
                seconds[cell][library] = found.get(str(cell))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cells, with wildcards")
    parser.add_argument("--all", action="store_true", help="choose from the whole grid, not from a sample")
    parser.add_argument(
        "--each", action="store_true", help="list every cell, not only calls that a peer wins"
    )
    options = parser.parse_args()

    grid = every_cell() if options.all else balanced_cells()
    cells = [cell for cell in grid if any(fnmatch(str(cell), pattern) for pattern in options.patterns)]
    if not cells:
        parser.error(f"no cell matches {' '.join(options.patterns)}; --all has more of them")
    seconds = time_libraries(cells)
    failed = [cell for cell in cells if None in seconds[cell].values()]
    results = [
        Result(cell, seconds[cell].pop("dclust"), seconds[cell]) for cell in cells if cell not in failed
    ]
    print_tables(results, options.each)
    if failed:
        sys.exit(f"Left out, because a library failed: {' '.join(map(str, failed))}")


if __name__ == "__main__":
    main()
