"""What compiling, the report and workers add to a k-means job: `python -m benchmarks.startup`."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.scale.watching import command_seconds

JOB = """
input = { store = "rows.zarr", array = "data" }
step = [{ use = "kmeans", n_clusters = 8 }]
output = { store = "out" }
"""
FIRST_FIT = """
import time, numpy
from dclust import KMeans

rows, seconds = numpy.random.default_rng(0).random((100_000, 32), numpy.float32), []
for _ in range(2):
    started = time.perf_counter()
    KMeans(8, random_state=0).fit(rows)
    seconds.append(time.perf_counter() - started)
print(f"Loading compiled kernels adds {seconds[0] - seconds[1]:.2f} s to the first fit")
"""


def main(folder: Path) -> None:
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    (job := folder / "job.toml").write_text(JOB)
    for n_rows, n_features in [(100_000, 32), (100_000_000, 4)]:
        shape = "--rows", n_rows, "--features", n_features, "--clusters", 8
        command_seconds("example", "blobs", folder / "rows.zarr", "--force", *shape)
        first = command_seconds("run", job)
        drawn, plain, on_workers = (
            min(command_seconds("run", job, *options) for _ in range(2))
            for options in ([], ["--set", "output.report=false"], ["--workers", 2])
        )
        size = max(page.stat().st_size for page in folder.glob("out/runs/*/report.html"))
        print(f"{n_rows:,} x {n_features}: first run {first:.1f} s, then {drawn:.1f} s", end=", ")
        print(f"or {plain:.1f} s without the report of {size / 1e3:.0f} kB", end=", ")
        print(f"or {on_workers:.1f} s on two workers", flush=True)
    subprocess.run([sys.executable, "-c", FIRST_FIT], check=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
