"""Affine maps of rows. They centre first, so that an offset in the data costs no precision."""

from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.rows.moments import centre_row, rows_per_line
from dclust.kernels.simd.operations import lanes, load_like, splat, store, store_first
from dclust.kernels.simd.products import products
from dclust.kernels.simd.vectors import GROUP, aligned_zeros, in_strips, n_lanes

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


def scale(rows: np.ndarray, scaling: Scaling, out: np.ndarray) -> None:
    """Fill `out`, which is like the rows, with their scaled values: computed in float64, and rounded once."""
    terms = np.empty((len(scaling), rows_per_line(rows), rows.shape[1]))
    for number, term in enumerate(scaling):
        terms[number] = term
    _scale(rows.reshape(-1), terms.reshape(len(scaling), -1), out.reshape(-1))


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
    offset: np.ndarray
    n_folded: int  # narrow rows are taken this many at a time, side by side, to fill the vectors
    strips: np.ndarray  # of a matrix with that many copies along its diagonal


def projection(
    centre: np.ndarray, matrix: np.ndarray, offset: np.ndarray | float, dtype: np.dtype
) -> Projection:
    """Pack the map (x - centre) @ matrix + offset for rows of a dtype."""
    rounded = centre.astype(dtype)
    n_folded = max(1, min(n_lanes(dtype) // matrix.shape[1], _TILE_FEATURES // len(matrix)))
    strips = in_strips(matrix if n_folded == 1 else np.kron(np.eye(n_folded), matrix), dtype)
    return Projection(rounded, ((rounded - centre) @ matrix + offset).astype(dtype), n_folded, strips)


def project(rows: np.ndarray, onto: Projection, out: np.ndarray) -> None:
    """Fill `out`, which is C-contiguous and of the rows' dtype, with the projected rows."""
    centre, offset = np.tile(onto.centre, onto.n_folded), np.tile(onto.offset, onto.n_folded)
    n_spare = len(rows) % onto.n_folded
    whole = slice(len(rows) - n_spare)
    scratch = aligned_zeros((_TILE_ROWS, _TILE_FEATURES), rows.dtype)
    lines, results = rows[whole].reshape(-1, len(centre)), out[whole].reshape(-1, len(offset))
    _project(lines, centre, onto.strips, offset, scratch, results)
    if n_spare:
        last, result = np.resize(rows[-n_spare:], (1, len(centre))), np.empty((1, len(offset)), rows.dtype)
        _project(last, centre, onto.strips, offset, scratch, result)
        out[-n_spare:] = result.reshape(onto.n_folded, -1)[:n_spare]


@kernel(allocates=False)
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
        ahead, last = (start + count) * n_features, (start + 2 * count) * n_features
        for first in range(0, n_features, _TILE_FEATURES):
            n_terms = min(_TILE_FEATURES, n_features - first)
            for row in range(count):
                for at in range(0, n_terms, width):
                    values = centre_row(rows, start + row, first + at, centre, zero, width)
                    store(centred, row * _TILE_FEATURES + at, values)

            for strip in range(len(strips)):
                filled = n_outputs - strip * width
                terms = (strip * n_features + first) * width
                before = load_like(zero, offset, strip * width, filled)
                for row in range(0, count, GROUP):
                    block = products(
                        centred,
                        (row * _TILE_FEATURES, _TILE_FEATURES, 1),
                        strips,
                        terms,
                        n_terms,
                        rows,
                        ahead,
                    )
                    ahead = min(last, ahead + n_terms * GROUP)
                    for member in range(GROUP):
                        if row + member < count:
                            place = (start + row + member) * n_outputs + strip * width
                            if first:
                                before = load_like(zero, result, place, filled)
                            store_first(result, place, block[member] + before, filled)
