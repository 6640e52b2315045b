"""Runs workloads, each library in a process of its own, and prints a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
from fnmatch import fnmatch

from benchmarks.workload import Workload
from benchmarks.workloads import all_workloads

HEADER = "| Workload | dclust | Peers | Ratio | Target | Quality: dclust, fastest peer | Warm-up |"


def run_entrant(workload: Workload, entrant: str) -> dict[str, float] | None:
    command = [sys.executable, "-m", "benchmarks.measure", workload.name, entrant]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    result = None if finished.returncode else json.loads(finished.stdout.splitlines()[-1])
    print(f"{workload.name}, {entrant}: {result or 'failed'}", file=sys.stderr, flush=True)
    return result


def table_row(workload: Workload, results: dict[str, dict[str, float] | None]) -> str:
    ours = results.pop("dclust", None)
    peers = ", ".join(
        f"{name} {format(result['seconds'], '.3g') + ' s' if result else 'failed'}"
        + (f" ({workload.aside[name]})" if name in workload.aside else "")
        for name, result in results.items()
    )
    rivals = [result for name, result in results.items() if result and name not in workload.aside]
    fastest = min(rivals, key=lambda result: result["seconds"], default=None)
    ratio = fastest["seconds"] / ours["seconds"] if ours and fastest else None
    target = "" if workload.required is None else f"{workload.required:g}x"
    if target and ratio is not None and ratio < workload.required:
        target += ", missed"
    qualities = ", ".join(f"{result['quality']:.7g}" for result in (ours, fastest) if result)
    cells = [
        workload.title,
        f"{ours['seconds']:.3g} s" if ours else "no result",
        peers,
        f"**{ratio:.1f}x**" if ratio else "",
        target,
        f"{workload.quality_name} {qualities}",
        f"{ours['warm_up']:.1f} s" if ours else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    known = all_workloads()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=" ".join(known))
    parser.add_argument("patterns", nargs="*", help="workload names, with wildcards; default: the main set")
    parser.add_argument("--only", action="append", help="run only this entrant; may be repeated")
    parser.add_argument("--fashion-mnist", help="the folder that holds train-images-idx3-ubyte.gz")
    options = parser.parse_args()
    if options.fashion_mnist:
        os.environ["FASHION_MNIST"] = options.fashion_mnist

    chosen = [
        workload
        for name, workload in known.items()
        if (any(fnmatch(name, p) for p in options.patterns) if options.patterns else workload.in_default_set)
    ]
    if not chosen:
        parser.error(f"no workload matches {' '.join(options.patterns)}")
    print(HEADER + "\n|" + "---|" * (HEADER.count("|") - 1))
    for workload in chosen:
        entrants = [name for name in workload.entrants if name in (options.only or workload.entrants)]
        print(table_row(workload, {name: run_entrant(workload, name) for name in entrants}), flush=True)


if __name__ == "__main__":
    main()
