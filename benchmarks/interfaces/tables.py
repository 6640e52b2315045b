"""The results as Markdown. A ratio is the best peer's time over dclust's."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.interfaces.cells import ARRAYS, COMMANDS, Cell
from benchmarks.interfaces.subjects import AGAINST_TRUTH, FUNCTIONS
from benchmarks.timing import print_table

UNNOTICED_SECONDS = 0.005
NAMES = {"sklearn": "scikit-learn", "sklearnex": "intelex"}


class Result(NamedTuple):
    cell: Cell
    seconds: float
    peers: dict[str, float]

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.get)

    @property
    def ratio(self) -> float:
        return self.peers[self.best_peer] / self.seconds

    @property
    def is_lost(self) -> bool:
        return self.ratio < 1 and self.seconds > UNNOTICED_SECONDS


def times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 9.95 else f"{ratio:.2g}" if ratio < 0.95 else f"{ratio:.1f}"


def span(results: list[Result], interface: str) -> str:
    ratios = sorted(result.ratio for result in results if result.cell.interface == interface)
    return "-".join(dict.fromkeys(map(times, ratios[:1] + ratios[-1:])))


def by_call(results: list[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        name = result.cell.call
        needs_truth = name in FUNCTIONS and FUNCTIONS[name].arrays == AGAINST_TRUTH
        groups.setdefault("scores against known labels" if needs_truth else f"`{name}`", []).append(result)
    return groups


def call_rows(results: list[Result]) -> Iterator[list[str]]:
    """The longest time on tiny NumPy input, and the range of ratios on medium and large input."""
    for name, group in by_call(results).items():
        tiny = [r.seconds for r in group if (r.cell.size, r.cell.interface) == ("tiny", "numpy")]
        others = [result for result in group if result.cell.size != "tiny"]
        yield [name, f"{max(tiny) * 1e3:.1f}" if tiny else "", *(span(others, kind) for kind in ARRAYS)]


def cell_row(result: Result) -> list[str]:
    peer = f"{NAMES.get(result.best_peer, result.best_peer)} {result.peers[result.best_peer] * 1e3:,.1f}"
    return [f"`{result.cell}`", f"{result.seconds * 1e3:,.1f}", peer, times(result.ratio)]


def print_tables(results: list[Result], each: bool) -> None:
    calls = [result for result in results if result.cell.interface in ARRAYS]
    jobs = by_call([result for result in results if result.cell.interface in COMMANDS])
    print_table(["Call", "Tiny, ms", "NumPy", "Dask", "Zarr"], call_rows(calls))
    print()
    job_rows = ([name, *(span(group, command) for command in COMMANDS)] for name, group in jobs.items())
    print_table(["Job", "`dclust run`", "`dclust run --workers 2`"], job_rows)
    print()
    listed = sorted(results if each else [r for r in calls if r.is_lost], key=lambda result: result.ratio)
    print_table(["Cell", "dclust, ms", "Best peer, ms", "Ratio"], map(cell_row, listed))
