"""K-means over many shapes: `python -m benchmarks.sweep [ROWS,FEATURES,K[,noise] ...]`.

One process per library goes through every shape, since a process per cell would mostly time imports.
"""

import json
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np

from benchmarks.data import inertia, mixture
from benchmarks.workloads import kmeans

SHAPES = """
150,4,3 150,1536,2 1000,2,2 1000,16,16 1000,384,16 2000,32,256 5000,8,4096 5000,1536,128 10000,1,8
10000,32,16 10000,128,64 10000,64,128,noise 10000,784,10 20000,2,1024 20000,384,256,noise 20000,1536,2
20000,1536,16,noise 20000,256,4096 100000,3,4 100000,16,64,noise 100000,128,2 200000,256,32,noise
1000000,2,32 1000000,64,8 10000000,1,2 10000000,4,8,noise
"""
LLOYD = kmeans.FLOAT32
# scikit-learn's default fit takes minutes beyond this many multiply-adds per pass, or on this much noise.
MAX_DEFAULT_WORK, MAX_DEFAULT_NOISE = 5e9, 1e7


def data_for(shape):
    n_rows, n_features, k = map(int, shape.split(",")[:3])
    if shape.endswith("noise"):
        return kmeans.with_start(
            np.random.default_rng(0).standard_normal((n_rows, n_features), np.float32), k
        )
    return kmeans.with_start(mixture(n_rows, n_features, k), k)


def best_of_a_few(call):
    times = []
    while len(times) < 2 or (len(times) < 20 and sum(times) < 0.3):
        started = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - started)
        if times[-1] > 1.5:
            break
    return min(times), answer


def measure(library, shapes):
    results = {}
    for warm_up in ("2000,4,3", "2000,256,128"):
        LLOYD[library](data_for(warm_up))
    for shape in shapes:
        rows, start = data = data_for(shape)
        results[shape] = {"lloyd": best_of_a_few(partial(LLOYD[library], data))[0]}
        is_long = rows.size * len(start) > MAX_DEFAULT_WORK or (
            "noise" in shape and rows.size > MAX_DEFAULT_NOISE
        )
        if library in kmeans.DEFAULT and not is_long:
            seconds, centres = best_of_a_few(partial(kmeans.DEFAULT[library], data))
            results[shape] |= {"default": seconds, "inertia": inertia(rows, centres)}
    return results


def main(shapes):
    results = {}
    for library in LLOYD:
        command = [sys.executable, "-m", "benchmarks.sweep", "--measure", library, *shapes]
        results[library] = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    print(
        "| Rows, features, k | Lloyd | Fastest peer | Ratio | Default fit | Ratio to scikit-learn | Inertia |"
    )
    print("|---" * 7 + "|")
    for shape in shapes:
        ours, theirs = results["dclust"][shape], results["scikit-learn"][shape]
        seconds, peer = min((results[name][shape]["lloyd"], name) for name in LLOYD if name != "dclust")
        cells = [
            shape.replace(",", ", "),
            f"{ours['lloyd'] * 1e3:,.1f} ms",
            peer,
            f"{seconds / ours['lloyd']:.1f}x",
        ]
        if "default" in ours:
            cells += [f"{ours['default'] * 1e3:,.1f} ms", f"{theirs['default'] / ours['default']:.1f}x"]
            cells.append(f"{ours['inertia'] / theirs['inertia'] - 1:+.2%}")
        print(f"| {' | '.join(cells + [''] * (7 - len(cells)))} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--measure"]:
        print("\n" + json.dumps(measure(sys.argv[2], sys.argv[3:])))
    else:
        main(sys.argv[1:] or SHAPES.split())
