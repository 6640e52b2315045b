"""Runs workloads, each library in a process of its own, and prints a Markdown table."""

import argparse
import os
import sys
from fnmatch import fnmatch
from subprocess import CalledProcessError

from benchmarks.timing import in_own_process, print_table
from benchmarks.workload import Workload
from benchmarks.workloads import all_workloads

HEADER = ["Workload", "dclust", "Peers", "Ratio", "Target", "Quality: dclust, fastest peer", "Warm-up"]


def run_entrant(workload: Workload, entrant: str) -> dict[str, float] | None:
    try:
        result = in_own_process("benchmarks.measure", workload.name, entrant)
    except CalledProcessError:
        result = None
    print(f"{workload.name}, {entrant}: {result or 'failed'}", file=sys.stderr, flush=True)
    return result


def table_row(workload: Workload, only: list[str] | None) -> list[str]:
    results = {name: run_entrant(workload, name) for name in workload.entrants if not only or name in only}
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
    return [
        workload.title,
        f"{ours['seconds']:.3g} s" if ours else "no result",
        peers,
        f"**{ratio:.1f}x**" if ratio else "",
        target,
        f"{workload.quality_name} {qualities}",
        f"{ours['warm_up']:.1f} s" if ours else "",
    ]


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
        if (any(fnmatch(name, p) for p in options.patterns) if options.patterns else workload.is_main)
    ]
    if not chosen:
        parser.error(f"no workload matches {' '.join(options.patterns)}")
    print_table(HEADER, (table_row(workload, options.only) for workload in chosen))


if __name__ == "__main__":
    main()
