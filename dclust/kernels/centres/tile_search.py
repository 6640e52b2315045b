"""Nearest centres through the float32 tile, skipping rows whose label cannot have changed.

Each row keeps its *gap*: a lower bound on how much farther its second centre is than its first. The
centres' movement uses the gap up, and only then does the row go through the tile again.
"""

from typing import NamedTuple

import numpy as np

from dclust.kernels.centres.cluster_sums import BATCH_BYTES, add_rows, finish, new_running_sums
from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance
from dclust.kernels.distance.panels import PIECE, Frame, pack_rows
from dclust.kernels.distance.tile import Points, pack_points, tile
from dclust.kernels.simd.operations import (
    Vector,
    bits,
    fma,
    lanes,
    load_like,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    where,
)
from dclust.kernels.simd.vectors import GROUP, LINE, on_cache_line, padded

# With fewer features the plain error bound leaves few close calls.
_WIDE = 32
_LONG_BATCH = 4096
# Bounds are rounded down and movements up, by more than float32 can err.
DOWN = np.float32(1 - 2**-21)
UP = np.float32(1 + 2**-21)
# Below this, products may have underflowed.
TINY = np.float32(1e-30)


class Gaps(NamedTuple):
    labels: np.ndarray
    gaps: np.ndarray


class TileSearch:
    def __init__(self, centres: np.ndarray, frame: Frame, moved: np.ndarray) -> None:
        self._centres, self._moved = centres, moved
        self._packed = pack_points(centres, frame, np.float32)

    def assign(
        self, rows: np.ndarray, state: Gaps | None, weights: np.ndarray, summing: bool
    ) -> tuple[Gaps, np.ndarray]:
        """Label the rows, and return the new state and, if `summing`, the `cluster_sums`.

        It overwrites the `state` of the search before this one.
        """
        state = state or Gaps(np.zeros(len(rows), np.int32), np.zeros(len(rows), np.float32))
        # All in one call: on a small block, each further release of the GIL costs more than the search.
        return state, _assign(rows, self._centres, self._packed, self._moved, *state, weights, summing)


@inlined
def _two_nearest(panels: np.ndarray, packed: Points, numbers: np.ndarray) -> tuple[Vector, Vector, Vector]:
    first = second = splat(panels, np.inf)
    label = splat(panels, 0)
    for group in range(len(packed.packed)):
        partials = tile(panels, 0, packed, group)
        for member in range(GROUP):
            value = partials[member]
            label = where(value < first, numbers[np.uint64(group * GROUP + member)], label)
            second = minimum(second, maximum(first, value))
            first = minimum(first, value)
    return first, second, label


@inlined
def _gap(first: Vector, second: Vector, norms: Vector, packed: Points) -> Vector:
    error = fma(norms, 4 * packed.tolerance, TINY)
    at_most = (first + norms + error) * (1 + 2 * packed.tolerance)
    at_least = (second + norms - error) * (1 - 2 * packed.tolerance)
    if packed.packed.shape[1] > _WIDE:
        # Where the centres are huddled compared with the rows, as in noise, this bound is far tighter.
        lead = second - first - fma(sqrt(norms) + packed.radius, 2 * packed.tolerance * packed.radius, TINY)
        at_least = maximum(at_most + lead, at_least)
    # The cap leaves rows near an out-of-range centre to be verified.
    return sqrt(minimum(1 / TINY, at_least)) * DOWN - sqrt(at_most)


@inlined
def _nearest_directly(rows: np.ndarray, row: int, centres: np.ndarray) -> int:
    label, least = 0, np.inf
    for centre in range(len(centres)):
        squared = squared_distance(rows, row, centres, centre)
        if squared < least:
            label, least = centre, squared
    return label


@inlined
def _fill_gap_losses(moved: np.ndarray, scale: float, losses: np.ndarray) -> None:
    """Fill `losses` with the most that the gap of each centre's rows can have shrunk.

    A row's own centre may have moved away, and the fastest of the others straight towards it.
    """
    most = next_most = 0.0
    for distance in moved:
        next_most = max(next_most, min(most, distance))
        most = max(most, distance)
    for centre in range(len(moved)):
        losses[centre] = (moved[centre] + (next_most if moved[centre] == most else most)) * scale * UP


@inlined
def list_others(is_safe: Vector, start: int, count: int, due: np.ndarray, n_due: int) -> int:
    """Append to `due` those of `count` rows from `start` whose lane is not safe. Returns its new length."""
    others = ~bits(is_safe) & ((1 << count) - 1)
    while others:
        due[np.uint64(n_due)] = start + lowest_bit(others)
        n_due += 1
        others &= others - 1
    return n_due


@inlined
def _use_up_gaps(
    labels: np.ndarray,
    gaps: np.ndarray,
    losses: np.ndarray,
    first: int,
    stop: int,
    due: np.ndarray,
) -> int:
    """List in `due` the rows of a batch whose gap is gone, and count them."""
    width, n_due = lanes(gaps), 0
    for row in range(np.uint64(first), np.uint64(stop)):
        gaps[row] = gaps[row] * DOWN - losses[np.uint32(labels[row])]
    for start in range(first, stop, width):
        count = min(width, stop - start)
        n_due = list_others(load_like(splat(gaps, 0), gaps, start, count) > 0, start, count, due, n_due)
    return n_due


@inlined
def _prefetch_rows(rows: np.ndarray, due: np.ndarray, start: int, stop: int) -> None:
    n_features = rows.shape[1]
    for feature in range(0, min(n_features, 64), 16):
        for place in range(np.uint64(start), np.uint64(stop)):
            prefetch(rows, due[place] * n_features + feature)


@kernel
def _assign(
    rows: np.ndarray,
    centres: np.ndarray,
    packed: Points,
    moved: np.ndarray,
    labels: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
    summing: bool,
) -> np.ndarray:
    width, n_features = lanes(gaps), rows.shape[1]
    running = new_running_sums(weights, len(centres) if summing else 0, n_features)
    room = np.zeros(padded(n_features, PIECE) * width + 2 * LINE, np.float32)
    panels = on_cache_line(room).reshape((1, -1, width))
    # With many centres, or no rows to add afterwards, full panels matter more than staying in the cache.
    fewest_rows = 2 * len(centres) if summing else _LONG_BATCH
    batch_rows = (max(BATCH_BYTES // (n_features * rows.itemsize), fewest_rows) // width + 1) * width
    losses = np.empty(len(centres), np.float32)
    _fill_gap_losses(moved, packed.frame.scale, losses)
    numbers = np.empty(len(packed.packed) * GROUP, np.float32)
    for number in range(len(numbers)):
        numbers[number] = number
    due = np.empty(batch_rows + width, np.int64)
    new_gaps, new_labels = np.empty(width, np.float32), np.empty(width, np.int32)
    for batch in range(0, len(rows), batch_rows):
        stop = min(batch + batch_rows, len(rows))
        n_due = _use_up_gaps(labels, gaps, losses, batch, stop, due)
        for spare in range(n_due, n_due + width):  # full panels are quicker to pack
            due[spare] = batch
        for start in range(0, n_due, width):
            count = min(width, n_due - start)
            norms = pack_rows(rows, due, start, width, packed.frame, panels, 0)
            if not summing:  # or adding the last batch has fetched this one
                _prefetch_rows(rows, due, start + count, min(n_due, start + 2 * width))
            first, second, label = _two_nearest(panels, packed, numbers)
            gap = _gap(first, second, norms, packed)
            store(new_gaps, 0, gap)
            store(new_labels, 0, label)
            # Written so that NaN, from overflow or a negative bound, counts as a close call.
            close = ~bits(gap > 0) & ((1 << count) - 1)
            while close:
                lane = lowest_bit(close)
                close &= close - 1
                new_labels[lane] = _nearest_directly(rows, due[start + lane], centres)
            for place in range(np.uint64(count)):
                settled = np.uint64(due[np.uint64(start) + place])
                labels[settled], gaps[settled] = new_labels[place], new_gaps[place]
        add_rows(rows, batch, stop, labels, centres, running)
    return finish(running.work, n_features)
