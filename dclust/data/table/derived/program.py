"""An expression as a list of steps, and its evaluation in tiles that stay in the processor's cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from dclust.data.catalogue.cf_decoding import NETCDF_FILL
from dclust.data.table.derived.operations import KEEPS_INFINITY, OPERATIONS
from dclust.engine.layout import Layout
from dclust.kernels.rows.finite import any_infinite, blank_gaps

Tile = tuple[slice, ...]

_TILE_VALUES = 2**17


class Step(NamedTuple):
    operation: str | None  # None takes a source
    operands: tuple[int | float, ...]  # an integer is the number of a step or source; a float is itself


@dataclass(frozen=True)
class Program:
    """The last step gives the result."""

    steps: tuple[Step, ...]

    @cached_property
    def _spent(self) -> list[list[int]]:
        """For each step, the earlier ones that nothing needs after it."""
        last_use = {
            operand: number
            for number, step in enumerate(self.steps)
            for operand in step.operands
            if step.operation and isinstance(operand, int)
        }
        spent: list[list[int]] = [[] for _ in self.steps]
        for operand, number in last_use.items():
            spent[number].append(operand)
        return spent

    @cached_property
    def _made_finite(self) -> set[int]:
        """The steps whose infinities are made missing, since another such as 1 / x would give a number."""
        return {len(self.steps) - 1} | {
            operand
            for operation, operands in self.steps
            for place, operand in enumerate(operands)
            if operation and isinstance(operand, int) and place not in KEEPS_INFINITY.get(operation, ())
        }

    def run(self, sources: Sequence[Callable[[Tile], np.ndarray]], out: np.ndarray) -> None:
        """Fill `out`. For a tile of it, each source gives a new array of floats that broadcasts to it."""
        shape, room = [], _TILE_VALUES
        for size in reversed(out.shape):
            shape.append(max(1, min(size, room)))
            room //= shape[-1]
        tiles = Layout(out.shape, tuple(reversed(shape)))
        with np.errstate(all="ignore"):
            for tile in map(tiles.region, range(tiles.n_blocks)):
                results: list[Any] = []
                for (operation, operands), spent in zip(self.steps, self._spent, strict=True):
                    if operation is None:
                        result = sources[int(operands[0])](tile)
                    else:
                        given = (results[each] if isinstance(each, int) else each for each in operands)
                        result = OPERATIONS[operation].function(*given)
                        if OPERATIONS[operation].gives_condition:  # or its type would round a factor
                            result = result.astype(np.promote_types(out.dtype, np.float32), copy=False)
                    results.append(blanked(result) if len(results) in self._made_finite else result)
                    for number in spent:
                        results[number] = None
                out[tile] = results[-1]


def blanked(values: Any, may_hold_fill: bool = False) -> np.ndarray:
    """Return floats with NaN for infinity and for netCDF's fill, in place if they are contiguous."""
    values = np.ascontiguousarray(values)
    if may_hold_fill or any_infinite(values.reshape(-1)):
        blank_gaps(values.reshape(-1), values.dtype.type(NETCDF_FILL))
    return values


def folded(operation: str, numbers: Sequence[float]) -> float:
    """Return the result of an operation on plain numbers, or NaN if it has none."""
    with np.errstate(all="ignore"):
        result = float(OPERATIONS[operation].function(*map(np.float64, numbers)))
    return result if isfinite(result) else nan
