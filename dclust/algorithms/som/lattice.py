"""The grid of a self-organizing map: where its units lie, and which are neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Lattice:
    """A grid of units, which are numbered row by row, with neighbours one apart.

    In a hexagonal lattice the odd rows are shifted right by half a unit.
    """

    n_rows: int
    n_columns: int
    hexagonal: bool

    @property
    def n_units(self) -> int:
        return self.n_rows * self.n_columns

    @cached_property
    def places(self) -> np.ndarray:
        """(units, 2): how far down and across each unit lies."""
        row, column = np.divmod(np.arange(self.n_units), self.n_columns)
        if self.hexagonal:
            return np.column_stack([row * 0.75**0.5, column + row % 2 / 2])
        return np.column_stack([row, column]).astype(np.float64)

    def adjacent(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether units touch, if only at a corner: each has eight such, or six if hexagonal."""
        return np.square(self.places[first] - self.places[second]).sum(axis=1) < 2.5

    def smoothed(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """For each unit, the sum of all units' values (units, width), weighted by a Gaussian of distance.

        The Gaussian is a product of one along each axis, so no matrix of units by units is needed.
        """
        grid = values.reshape(self.n_rows, self.n_columns, -1)
        columns, downs = np.arange(self.n_columns), self.places[:: self.n_columns, 0]
        period = 2 if self.hexagonal else 1
        result = np.zeros((self.n_rows, grid[0].size))
        for target, source in np.ndindex(period, period):
            across = _gaussian(columns + target / 2, columns + source / 2, sigma) @ grid[source::period]
            down = _gaussian(downs[target::period], downs[source::period], sigma)
            result[target::period] += down @ across.reshape(-1, grid[0].size)
        return result.reshape(values.shape)

    def u_matrix(self, units: np.ndarray) -> np.ndarray:
        """(rows, columns): each unit's mean distance in the data to the units that touch it."""
        row, column = np.divmod(np.arange(self.n_units), self.n_columns)
        totals, counts = np.zeros((2, self.n_units))
        for down, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
            inside = (row + down < self.n_rows) & (column + across >= 0) & (column + across < self.n_columns)
            first = np.flatnonzero(inside)
            second = first + down * self.n_columns + across
            touching = self.adjacent(first, second)
            first, second = first[touching], second[touching]
            distances = np.linalg.norm(units[first].astype(np.float64) - units[second], axis=1)
            for end in (first, second):
                totals[end] += distances
                counts[end] += 1
        return (totals / np.maximum(counts, 1)).reshape(self.n_rows, self.n_columns)


def _gaussian(targets: np.ndarray, sources: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * np.square((targets[:, None] - sources) / sigma))
