"""The results as Markdown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from benchmarks.interfaces.cells import ARRAYS, COMMANDS, Cell
from benchmarks.interfaces.subjects import METRICS

# On tiny input a call may take this long, or twice as long as scikit-learn's.
ALLOWED_SECONDS = 0.005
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
        allowed = max(ALLOWED_SECONDS, 2 * self.peers["sklearn"] * (self.cell.size == "tiny"))
        return self.ratio < 1 and self.seconds > allowed


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 9.95 else f"{ratio:.2g}" if ratio < 0.95 else f"{ratio:.1f}"


def span(results: list[Result]) -> str:
    ratios = sorted(result.ratio for result in results)
    return "-".join(dict.fromkeys(map(times, ratios[:1] + ratios[-1:])))


def row_name(cell: Cell) -> str:
    if cell.use == "metrics" and not METRICS[cell.method].needs_rows:
        return "scores against known labels"
    return f"`{cell.call}`"


def summary_rows(results: list[Result]) -> Iterator[list[str]]:
    for name in dict.fromkeys(row_name(result.cell) for result in results):
        mine = [result for result in results if row_name(result.cell) == name]
        tiny = [r.seconds for r in mine if (r.cell.size, r.cell.interface) == ("tiny", "numpy")]
        columns = [[r for r in mine if r.cell.interface == i and r.cell.size != "tiny"] for i in ARRAYS]
        yield [name, f"{max(tiny) * 1e3:.1f}" if tiny else "", *map(span, columns)]


def summary(results: list[Result]) -> str:
    """Ranges of the best peer's time over dclust's, on medium and large input; then those of the jobs."""
    rows = summary_rows([result for result in results if result.cell.interface in ARRAYS])
    calls = markdown(["Call", "Tiny, ms", "NumPy", "Dask", "Zarr"], rows)
    jobs = [[span([r for r in results if r.cell.interface == interface]) for interface in COMMANDS]]
    return calls + "\n\n" + markdown(["`dclust run`", "`dclust run --workers 2`"], jobs)


def details(results: list[Result]) -> str:
    rows = (
        [
            f"`{result.cell}`",
            f"{result.seconds * 1e3:,.1f}",
            f"{NAMES.get(result.best_peer, result.best_peer)} {min(result.peers.values()) * 1e3:,.1f}",
            times(result.ratio),
        ]
        for result in sorted(results, key=lambda result: result.ratio)
    )
    return markdown(["Cell", "dclust, ms", "Best peer, ms", "Ratio"], rows)
