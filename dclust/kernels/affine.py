"""Affine maps of rows. They centre first, so that an offset in the data costs no precision."""

from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.moments import rows_per_line
from dclust.kernels.products import aligned_zeros, in_strips, products
from dclust.kernels.simd import lanes, load_like, splat, store, store_first
from dclust.kernels.tile import GROUP

# A tile of centred rows stays in cache while each strip of the matrix meets it.
_TILE_ROWS = 32
_TILE_FEATURES = 256


class Scaling(NamedTuple):
    """(x - centre) * factor + offset, kept between `low` and `high`. Each is a number, or one per feature."""

    centre: np.ndarray | float = 0.0
    factor: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    low: np.ndarray | float = -np.inf
    high: np.ndarray | float = np.inf


def scale(rows: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Computed in float64, and rounded once to the rows' dtype."""
    terms = np.empty((len(scaling), rows_per_line(rows), rows.shape[1]))
    for number, term in enumerate(scaling):
        terms[number] = term
    result = np.empty_like(rows)
    _scale(rows.reshape(-1), terms.reshape(len(scaling), -1), result.reshape(-1))
    return result


@kernel(fastmath={"nnan", "nsz"})
def _scale(values: np.ndarray, terms: np.ndarray, result: np.ndarray) -> None:
    length = terms.shape[1]
    for start in range(0, len(values), length):
        line, scaled = values[start : start + length], result[start : start + length]
        for i in range(len(line)):
            value = (line[i] - terms[0, i]) * terms[1, i] + terms[2, i]
            scaled[i] = min(max(value, terms[3, i]), terms[4, i])


class Projection(NamedTuple):
    """(x - centre) @ matrix + offset, as `projection` packs it for rows of one dtype."""

    centre: np.ndarray
    strips: np.ndarray
    offset: np.ndarray


def projection(
    centre: np.ndarray, matrix: np.ndarray, offset: np.ndarray | float, dtype: np.dtype
) -> Projection:
    rounded = centre.astype(dtype)
    return Projection(rounded, in_strips(matrix, dtype), ((rounded - centre) @ matrix + offset).astype(dtype))


def project(rows: np.ndarray, onto: Projection) -> np.ndarray:
    result = np.empty((len(rows), len(onto.offset)), rows.dtype)
    _project(rows, *onto, aligned_zeros((_TILE_ROWS, _TILE_FEATURES), rows.dtype), result)
    return result


@kernel
def _project(
    rows: np.ndarray,
    centre: np.ndarray,
    strips: np.ndarray,
    offset: np.ndarray,
    centred: np.ndarray,
    result: np.ndarray,
) -> None:
    n_features, n_outputs, width, zero = rows.shape[1], len(offset), lanes(strips), splat(strips, 0)
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        for first in range(0, n_features, _TILE_FEATURES):
            n_terms = min(_TILE_FEATURES, n_features - first)
            for row in range(count):
                for at in range(0, n_terms, width):
                    values = load_like(zero, rows, (start + row) * n_features + first + at, n_terms - at)
                    values -= load_like(zero, centre, first + at, n_terms - at)
                    store(centred, row * _TILE_FEATURES + at, values)

            for strip in range(len(strips)):
                filled = n_outputs - strip * width
                terms = (strip * n_features + first) * width
                before = load_like(zero, offset, strip * width, filled)
                for row in range(0, count, GROUP):
                    block = products(centred, row * _TILE_FEATURES, _TILE_FEATURES, 1, strips, terms, n_terms)
                    for member in range(GROUP):
                        if row + member < count:
                            place = (start + row + member) * n_outputs + strip * width
                            if first:
                                before = load_like(zero, result, place, filled)
                            store_first(result, place, block[member] + before, filled)
