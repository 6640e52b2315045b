"""The grid: one cell for each call, interface, size and dtype."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, Self

from benchmarks.interfaces.subjects import ESTIMATORS, FUNCTIONS, MANY_ROWS

ARRAYS = ("numpy", "dask", "zarr")
COMMANDS = ("threads", "workers")
SIZES = ("tiny", "medium", "large")
DTYPES = ("float32", "float64", "uint8")
METHODS = [f"{use}.{method}" for use, subject in ESTIMATORS.items() for method in subject.methods]
CALLS = [*METHODS, *FUNCTIONS]
# A job fits, and stores the per-row result. That of `metrics` is k-means and then every score.
JOBS = [f"{use}.job" for use in (*ESTIMATORS, "metrics")]


class Input(NamedTuple):
    n_rows: int
    n_features: int
    dtype: str


class Cell(NamedTuple):
    call: str
    interface: str
    size: str
    dtype: str

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(*name.split("/"))

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def use(self) -> str:
        return self.call.partition(".")[0]

    @property
    def method(self) -> str:
        return self.call.partition(".")[2]

    @property
    def input(self) -> Input:
        subject = ESTIMATORS.get(self.use) or FUNCTIONS.get(self.call)
        large = subject.large_rows if subject else MANY_ROWS
        shapes = {"tiny": (150, 5), "medium": (max(large // 30, 500), 70), "large": (large, 21)}
        return Input(*shapes[self.size], self.dtype)


def every_cell() -> list[Cell]:
    grid = [*product(CALLS, ARRAYS, SIZES, DTYPES), *product(JOBS, COMMANDS, SIZES, DTYPES)]
    return [Cell(*cell) for cell in grid]


def balanced_cells() -> Iterator[Cell]:
    """Each call at each size through each kind of array, with dtypes in turn; and each job once."""
    names = [*ESTIMATORS, *FUNCTIONS]
    for call, interface, size in product(CALLS, ARRAYS, SIZES):
        turn = names.index(call if call in FUNCTIONS else call.partition(".")[0]) + SIZES.index(size)
        yield Cell(call, interface, size, DTYPES[turn % len(DTYPES)])
    for turn, job in enumerate(JOBS):
        yield Cell(job, COMMANDS[turn % 2], SIZES[turn % 3], DTYPES[(turn + turn // 6) % 3])
