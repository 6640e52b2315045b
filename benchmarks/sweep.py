"""K-means over many shapes: `python -m benchmarks.sweep [ROWS,FEATURES,K[,noise] ...]`.

One process per library goes through every shape, since a process per cell would mostly time imports.
"""

import sys
from functools import partial

import numpy as np

from benchmarks.data import inertia, mixture
from benchmarks.timing import best_time, in_own_process, print_table, send
from benchmarks.workloads import kmeans

SHAPES = """
150,4,3 150,1536,2 1000,2,2 1000,16,16 1000,384,16 2000,32,256 5000,8,4096 5000,1536,128 10000,1,8
10000,32,16 10000,128,64 10000,64,128,noise 10000,784,10 20000,2,1024 20000,384,256,noise 20000,1536,2
20000,1536,16,noise 20000,256,4096 100000,3,4 100000,16,64,noise 100000,128,2 200000,256,32,noise
1000000,2,32 1000000,64,8 10000000,1,2 10000000,4,8,noise
"""
HEADER = [
    "Rows, features, k",
    "Lloyd",
    "Fastest peer",
    "Ratio",
    "Default fit",
    "Ratio to scikit-learn",
    "Inertia",
]
LLOYD = kmeans.FLOAT32
# scikit-learn's default fit takes minutes beyond this many multiply-adds per pass, or on this much noise.
MAX_DEFAULT_WORK, MAX_DEFAULT_NOISE = 5e9, 1e7


def data_for(shape):
    n_rows, n_features, k = map(int, shape.split(",")[:3])
    if shape.endswith("noise"):
        rows = np.random.default_rng(0).standard_normal((n_rows, n_features), np.float32)
    else:
        rows = mixture(n_rows, n_features, k)
    return kmeans.with_start(rows, k)


def timed(entrant, data):
    entrant(data)  # it may import or compile
    return best_time(partial(entrant, data), most_runs=20, within_seconds=0.3)


def measure(library, shapes):
    results = {}
    for shape in shapes:
        rows, start = data = data_for(shape)
        results[shape] = {"lloyd": timed(LLOYD[library], data)[0]}
        most_values = min(MAX_DEFAULT_WORK / len(start), MAX_DEFAULT_NOISE if "noise" in shape else np.inf)
        if library in kmeans.DEFAULT and rows.size <= most_values:
            seconds, centres = timed(kmeans.DEFAULT[library], data)
            results[shape] |= {"default": seconds, "inertia": inertia(rows, centres)}
    return results


def table_row(shape, results):
    ours, theirs = results["dclust"][shape], results["scikit-learn"][shape]
    seconds, peer = min((results[name][shape]["lloyd"], name) for name in LLOYD if name != "dclust")
    row = [
        shape.replace(",", ", "),
        f"{ours['lloyd'] * 1e3:,.1f} ms",
        peer,
        f"{seconds / ours['lloyd']:.1f}x",
    ]
    if "default" not in ours:
        return [*row, "", "", ""]
    row += [f"{ours['default'] * 1e3:,.1f} ms", f"{theirs['default'] / ours['default']:.1f}x"]
    return [*row, f"{ours['inertia'] / theirs['inertia'] - 1:+.2%}"]


def main(shapes):
    results = {name: in_own_process("benchmarks.sweep", "--measure", name, *shapes) for name in LLOYD}
    print_table(HEADER, (table_row(shape, results) for shape in shapes))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        send(measure(sys.argv[2], sys.argv[3:]))
    else:
        main(sys.argv[1:] or SHAPES.split())
