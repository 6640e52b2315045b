"""Nearest centres for wide rows and many centres.

Products of 8-bit codes, less the most that rounding can have cost, give a lower bound on every distance.
Only centres whose bound beats the best so far are measured, directly and in float64. Each row also keeps
a bound per group of centres (Ding et al., "Yinyang k-means", 2015), so that most groups are skipped.
"""

from typing import NamedTuple

import numpy as np

from dclust.kernels.centres.cluster_sums import add_rows, finish, new_running_sums
from dclust.kernels.centres.tile_search import DOWN, TINY, UP, list_others
from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance
from dclust.kernels.distance.int8_tile import (
    CENTRE_LEVELS,
    PANEL,
    ROW_LEVELS,
    products,
    quantise,
    signed_products,
)
from dclust.kernels.distance.panels import Frame
from dclust.kernels.simd.operations import (
    Vector,
    bits,
    fma,
    load,
    load_like,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store_first,
    where,
)
from dclust.kernels.simd.vectors import GROUP, LANE_NUMBERS, padded

_BATCH_BYTES = 2**17  # of codes
_HUGE = np.float32(1e30)
# Covers the float32 arithmetic that turns a product into a bound.
_SLACK = 2.0**-19
STEP, SUM, NORM, ERROR = range(4)


class Bounds(NamedTuple):
    labels: np.ndarray
    own: np.ndarray  # the squared distance to the row's centre, or NaN if that has moved since
    reach: np.ndarray  # a bound from above on that distance, in the frame's units as all bounds are
    bounds: np.ndarray  # (groups, rows): on the distance to every centre of the group but the row's own
    codes: np.ndarray  # (rows, padded features / 4): four int8 to an int32
    facts: np.ndarray  # (rows, 4): STEP, SUM, NORM, ERROR


class Coded(NamedTuple):
    """The centres in panels, in an order that puts neighbours in one group."""

    panels: np.ndarray
    facts: np.ndarray  # (panels, 4, PANEL): -2 step, squared norm, -2 norm, -2 error
    order: np.ndarray
    group_of: np.ndarray
    moved: np.ndarray
    group_moved: np.ndarray
    negligible: float  # a move that is not worth measuring the centre's rows again for
    panels_per_group: int
    scale: float


def neighbourly_order(centres: np.ndarray) -> np.ndarray:
    """Return an order that puts near centres together, by halving them along their widest direction."""
    if len(centres) <= PANEL:
        return np.arange(len(centres))
    centred = (centres - centres.mean(axis=0)) / (np.ptp(centres) or 1)
    along = centred @ centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    along = centred @ (along @ centred)
    halves = np.split(np.argsort(along), [-(-len(centres) // (2 * PANEL)) * PANEL])
    return np.concatenate([half[neighbourly_order(centres[half])] for half in halves])


class Int8Search:
    def __init__(self, centres: np.ndarray, frame: Frame, moved: np.ndarray, order: np.ndarray) -> None:
        self._centres, self._frame = centres, frame
        n_centres, n_features = centres.shape
        n_panels = -(-n_centres // PANEL)
        codes, facts = _encode(centres, frame, CENTRE_LEVELS)
        slots = np.resize(order, n_panels * PANEL).reshape(n_panels, PANEL)
        words = (codes.view(np.uint8) + np.uint8(CENTRE_LEVELS + 1)).view(np.int32)
        step, _, norm, error = facts.T.astype(np.float64)
        terms = np.stack([-2 * step, np.minimum(norm**2 * (1 - _SLACK), _HUGE), -2 * norm, -2 * error])
        # The bounds take at most one byte per feature of each row.
        per_group = -(-n_panels // max(1, n_features // 4))
        group_of = np.empty(n_centres, np.int64)
        group_of[order] = np.arange(n_centres) // (per_group * PANEL)
        moved = moved * frame.scale * UP
        group_moved = np.maximum.reduceat(moved[order], np.arange(0, n_centres, per_group * PANEL))
        with np.errstate(over="ignore"):
            self._coded = Coded(
                np.ascontiguousarray(words[slots].transpose(0, 2, 1)),
                np.ascontiguousarray(terms[:, slots].transpose(1, 0, 2), np.float32),
                order,
                group_of,
                moved.astype(np.float32),
                group_moved.astype(np.float32),
                float(group_moved.mean()) / 8,
                per_group,
                frame.scale,
            )

    def assign(
        self, rows: np.ndarray, state: Bounds | None, weights: np.ndarray, summing: bool
    ) -> tuple[Bounds, np.ndarray]:
        """Label the rows, and return the new state and the sums, as `TileSearch.assign` does."""
        if state is None:
            codes, facts = _encode(rows, self._frame, ROW_LEVELS)
            state = Bounds(
                np.full(len(rows), -1, np.int32),
                np.full(len(rows), np.inf),
                np.full(len(rows), np.inf, np.float32),
                np.zeros((len(self._coded.group_moved), len(rows)), np.float32),
                codes.view(np.int32),
                facts,
            )
        return state, _assign(rows, self._centres, self._coded, state, weights, summing)


def _encode(vectors: np.ndarray, frame: Frame, levels: int) -> tuple[np.ndarray, np.ndarray]:
    codes = np.zeros((len(vectors), padded(vectors.shape[1], 16)), np.int8)
    facts = np.empty((len(vectors), 4), np.float32)
    _fill_codes(vectors, frame, levels, codes, facts)
    return codes, facts


@kernel
def _fill_codes(vectors: np.ndarray, frame: Frame, levels: int, codes: np.ndarray, facts: np.ndarray) -> None:
    scratch = np.empty(codes.shape[1])
    for number in range(len(vectors)):
        step, code_sum, norm, error = quantise(vectors, number, frame, levels, codes, scratch)
        facts[number, STEP], facts[number, SUM], facts[number, NORM] = step, code_sum, norm
        facts[number, ERROR] = error + norm * _SLACK


@inlined
def _lower_bounds(
    raw: np.ndarray, member: int, facts: np.ndarray, row: int, terms: np.ndarray, panel: int
) -> Vector:
    """Return bounds from below on a row's squared distances to a panel's centres.

    They are |x|^2 + |c|^2 - 2 (coded x . coded c + (|x| + error x) error c + error x |c|).
    """
    at = panel * 4 * PANEL
    norm, error = facts[row, NORM], facts[row, ERROR]
    steps = load(terms, at)
    dots = signed_products(raw, member, np.int32(facts[row, SUM]))
    bound = load(terms, at + PANEL) + (min(norm * norm * np.float32(1 - _SLACK), _HUGE) - TINY)
    bound = fma(load(terms, at + 2 * PANEL), error, bound)
    bound = fma(load(terms, at + 3 * PANEL), norm + error, bound)
    return minimum(maximum(fma(dots * facts[row, STEP], steps, bound), 0), _HUGE)


@inlined
def _in_frame(squared: float, scale: float) -> np.float32:
    return np.float32(min(np.sqrt(squared) * scale, _HUGE))


@inlined
def _measure_own(rows: np.ndarray, row: int, centres: np.ndarray, coded: Coded, state: Bounds) -> None:
    state.own[row] = squared_distance(rows, row, centres, state.labels[row])
    state.reach[row] = _in_frame(state.own[row], coded.scale) * UP


@inlined
def _loosen(
    rows: np.ndarray, first: int, stop: int, centres: np.ndarray, coded: Coded, state: Bounds
) -> None:
    """Widen each row's reach by the last move of its own centre."""
    for row in range(first, stop):
        for word in range(0, state.codes.shape[1], 16):
            prefetch(state.codes, row * state.codes.shape[1] + word)
        label = state.labels[row]
        if label >= 0 and coded.moved[label] > 0:
            state.own[row] = np.nan
            state.reach[row] = (state.reach[row] + coded.moved[label]) * UP
            if coded.moved[label] > coded.negligible:
                _measure_own(rows, row, centres, coded, state)


@inlined
def _list_due(first: int, stop: int, group: int, coded: Coded, state: Bounds, due: np.ndarray) -> int:
    """List in `due` the rows for which a group may now hold a nearer centre, and count them.

    Their bounds start afresh.
    """
    n_due, like = 0, splat(state.reach, 0)
    for start in range(first, stop, PANEL):
        at, count = group * len(state.reach) + start, min(PANEL, stop - start)
        bounds = load_like(like, state.bounds, at, count) * DOWN - coded.group_moved[group]
        is_safe = bounds > load_like(like, state.reach, start, count)
        store_first(state.bounds, at, where(is_safe, bounds, _HUGE), count)
        n_due = list_others(is_safe, start, count, due, n_due)
    for number in range(n_due, n_due + GROUP):
        due[number] = first
    return n_due


@inlined
def _challenge(
    rows: np.ndarray, row: int, centres: np.ndarray, rival: int, coded: Coded, state: Bounds
) -> None:
    """Give the row to the nearer of its centre and a rival. The loser goes under its group's bound."""
    label = state.labels[row]
    if np.isnan(state.own[row]):
        _measure_own(rows, row, centres, coded, state)
    squared = squared_distance(rows, row, centres, rival)
    if label < 0 or (squared, rival) < (state.own[row], label):
        state.labels[row], rival = rival, label
        state.own[row], squared = squared, state.own[row]
        state.reach[row] = _in_frame(state.own[row], coded.scale) * UP
    if rival >= 0:
        home = coded.group_of[rival]
        state.bounds[home, row] = min(state.bounds[home, row], _in_frame(squared, coded.scale))


@kernel
def _assign(
    rows: np.ndarray, centres: np.ndarray, coded: Coded, state: Bounds, weights: np.ndarray, summing: bool
) -> np.ndarray:
    running = new_running_sums(weights, len(centres) if summing else 0, rows.shape[1])
    batch_rows = max(128, _BATCH_BYTES // state.codes.shape[1] // 4)
    due = np.empty(batch_rows + GROUP, np.int64)
    raw = np.empty((GROUP, PANEL), np.int32)
    for first in range(0, len(rows), batch_rows):
        stop, n_due = min(first + batch_rows, len(rows)), 0
        _loosen(rows, first, stop, centres, coded, state)
        for panel in range(len(coded.panels)):
            group = panel // coded.panels_per_group
            if panel % coded.panels_per_group == 0:
                n_due = _list_due(first, stop, group, coded, state, due)
            for start in range(0, n_due, GROUP):
                products(coded.panels, panel, state.codes, due, start, raw)
                for member in range(min(GROUP, n_due - start)):
                    row = np.uint64(due[np.uint64(start + member)])
                    lower = _lower_bounds(raw, member, state.facts, row, coded.facts, panel)
                    least = smallest(lower)
                    while least < np.inf and np.sqrt(least) <= state.reach[row]:
                        lane = lowest_bit(bits(lower == least))
                        lower = where(load(LANE_NUMBERS, 0) == lane, np.inf, lower)
                        least, slot = smallest(lower), panel * PANEL + lane
                        if slot < len(centres) and coded.order[slot] != state.labels[row]:
                            _challenge(rows, np.int64(row), centres, coded.order[slot], coded, state)
                    state.bounds[group, row] = min(state.bounds[group, row], np.sqrt(least))
        add_rows(rows, first, stop, state.labels, centres, running)
    return finish(running.work, rows.shape[1])
