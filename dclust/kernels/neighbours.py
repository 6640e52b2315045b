"""The k nearest points to each row. The tile rules points out, and direct differences rank the rest."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd import bits, lanes, load, lowest_bit, minimum, store
from dclust.kernels.tile import GROUP, Points, new_panels, pack_rows, squared_distance, tile

# Several panels meet each group while it is in cache, so that the points stream from memory less often.
_PANELS = 8


def search(rows: np.ndarray, points: np.ndarray, packed: Points, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Numbers and squared distances, (rows, k), nearest first. Ties go to the lowest number."""
    panels = new_panels(_PANELS, rows.shape[1], packed.packed.dtype)
    scratch = np.empty((2 * _PANELS + GROUP, panels.shape[2]), panels.dtype)
    indices = np.zeros((len(rows), k), np.int64)
    squared = np.full((len(rows), k), np.inf)
    _search(rows, points, packed, panels, *np.split(scratch, [_PANELS, 2 * _PANELS]), indices, squared)
    return indices, squared


@inlined
def partial_bound(squared: float, norm: float, packed: Points) -> float:
    """A partial above this belongs to a point that is certainly farther than `squared` from the row."""
    scaled = squared * packed.frame.scale * packed.frame.scale
    return scaled - norm + packed.tolerance * (5 * norm + 2 * scaled) + 1e-30


@inlined
def insert(indices: np.ndarray, keys: np.ndarray, row: int, index: int, key: float) -> None:
    """Put an entry into a row's ascending list, after its equals, and drop the last."""
    place = keys.shape[1] - 1
    while place > 0 and keys[row, place - 1] > key:
        keys[row, place], indices[row, place] = keys[row, place - 1], indices[row, place - 1]
        place -= 1
    keys[row, place], indices[row, place] = key, index


@kernel
def _search(
    rows: np.ndarray,
    points: np.ndarray,
    packed: Points,
    panels: np.ndarray,
    norms: np.ndarray,
    bounds: np.ndarray,
    spilled: np.ndarray,
    indices: np.ndarray,
    squared: np.ndarray,
) -> None:
    width, last = lanes(panels), squared.shape[1] - 1
    for start in range(0, len(rows), _PANELS * width):
        n_panels = min(_PANELS, (len(rows) - start + width - 1) // width)
        for panel in range(n_panels):
            count = min(width, len(rows) - start - panel * width)
            first = start + panel * width
            store(norms, panel * width, pack_rows(rows, None, first, count, packed.frame, panels, panel))
            for lane in range(width):
                bounds[panel, lane] = np.inf if lane < count else -np.inf
        for group in range(len(packed.packed)):
            for panel in range(n_panels):
                partials = tile(panels, panel, packed, group)
                least = partials[0]
                for member in range(1, GROUP):
                    least = minimum(partials[member], least)
                # Written so that a NaN, from a row too far out for the tile, is a candidate.
                open_lanes = ~bits(least > load(bounds, panel * width)) & ((1 << width) - 1)
                if not open_lanes:
                    continue
                for member in range(GROUP):
                    store(spilled, member * width, partials[member])
                while open_lanes:
                    lane = lowest_bit(open_lanes)
                    open_lanes &= open_lanes - 1
                    row = start + panel * width + lane
                    for member in range(min(GROUP, len(points) - group * GROUP) if row < len(rows) else 0):
                        if spilled[member, lane] > bounds[panel, lane]:
                            continue
                        exact = squared_distance(rows, row, points, group * GROUP + member)
                        if exact < squared[row, last]:
                            insert(indices, squared, row, group * GROUP + member, exact)
                            bound = partial_bound(squared[row, last], norms[panel, lane], packed)
                            bounds[panel, lane] = bound if squared[row, last] > 0 else -np.inf
