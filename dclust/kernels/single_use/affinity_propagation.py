"""Affinity propagation's messages, updated in one sweep over the three matrices.

Matrices are (rows, columns padded to whole vectors). Similarities are -inf in the padding and on the
diagonal, which silences those entries; a row's messages to itself are kept apart, as vectors.
"""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.rows.random import scramble
from dclust.kernels.simd.operations import (
    bits,
    fma,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)

# Columns are summed per strip of rows, so that the sums do not depend on the number of threads.
STRIP = 128
# Stands in for an availability of zero, toward which damping would decay through slow denormal numbers.
_ALMOST_ZERO = -1e-30


@kernel
def break_ties(similarities: np.ndarray, first: int, last: int, seed: int, size: float, floor: float) -> None:
    """Move each entry of some rows by up to `size * (|entry| + floor)`."""
    n_rows = len(similarities)
    for row in range(first, last):
        values, stream = similarities[row], np.uint64(seed + row * n_rows)
        for column in range(n_rows):
            draw = np.int64(scramble(stream + np.uint64(column))) * 2.0**-63
            values[column] += draw * size * (abs(values[column]) + floor)


@kernel
def sweep(
    similarities: np.ndarray,
    responsibilities: np.ndarray,
    availabilities: np.ndarray,
    evidence: np.ndarray,
    own_offer: np.ndarray,
    damping: float,
    first: int,
    last: int,
    support: np.ndarray,
    best_offer: np.ndarray,
) -> None:
    """Finish the last iteration's availabilities in some rows, then update their responsibilities.

    An *offer* is a + s. `evidence` is r(k, k) plus column k's positive responsibilities, and `own_offer`
    is a(i, i) + s(i, i). Fills `support` (strips, columns) with the sums of the new positive
    responsibilities, and `best_offer` with each row's best from any other row.
    """
    n_columns, width = similarities.shape[1], lanes(similarities)
    for row in range(first, last):
        start, strip = row * n_columns, row // STRIP * n_columns
        firsts = seconds = splat(similarities, -np.inf)
        for column in range(0, n_columns, width):
            from_others = load(evidence, column) - maximum(load(responsibilities, start + column), 0)
            available = minimum(from_others, _ALMOST_ZERO) * (1 - damping)
            available = fma(load(availabilities, start + column), damping, available)
            store(availabilities, start + column, available)
            offers = available + load(similarities, start + column)
            seconds = maximum(seconds, minimum(firsts, offers))
            firsts = maximum(firsts, offers)

        best = best_offer[row] = largest(firsts)
        holders = bits(firsts == best)
        second = best if holders & (holders - 1) else largest(where(firsts == best, seconds, firsts))
        rival, rival_of_best = max(best, own_offer[row]), splat(similarities, max(second, own_offer[row]))

        for column in range(0, n_columns, width):
            similar = load(similarities, start + column)
            is_best = load(availabilities, start + column) + similar == best
            responsible = (similar - where(is_best, rival_of_best, rival)) * (1 - damping)
            responsible = fma(load(responsibilities, start + column), damping, responsible)
            store(responsibilities, start + column, responsible)
            store(support, strip + column, load(support, strip + column) + maximum(responsible, 0))
