"""Runs one measurement and prints its figures."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

from benchmarks.scale import cluster, jobs, scheduler, starting

MEASUREMENTS = {
    function.__name__: function
    for function in (
        *(jobs.kmeans, jobs.gmm, jobs.choose, jobs.wide, jobs.billion),
        *(cluster.overhead, cluster.speedup, cluster.arrays, cluster.repeated),
        *(scheduler.scheduler, starting.start),
    )
}


def main() -> None:
    parser = ArgumentParser(
        "python -m benchmarks.scale",
        epilog="\n".join(f"{name:10} {function.__doc__}" for name, function in MEASUREMENTS.items()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=MEASUREMENTS)
    parser.add_argument("--folder", type=Path, required=True, help="where stores are made and left for reuse")
    parser.add_argument("--gigabytes", type=float, default=16, help="of a job's store")
    parser.add_argument("--memory-limit", default="2GB", help="of a job")
    parser.add_argument("--workers", type=int, help="of a job; by default it runs on threads")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, value in MEASUREMENTS[options.name](options).items():
        print(f"{name}: {round(value, 2) if isinstance(value, float) else value}")


if __name__ == "__main__":
    main()
