"""Nearest centres for wide rows and many centres.

Products of 8-bit codes, less the most that rounding can have cost, give a lower bound on every distance.
Only centres whose bound beats the best so far are measured, directly and in float64. Each row also keeps
a bound per group of centres (Ding et al., "Yinyang k-means", 2015), so that most groups are skipped.
"""

from typing import NamedTuple

import numpy as np

from dclust.kernels.cluster_sums import Tally, add_rows
from dclust.kernels.compile import inlined, kernel
from dclust.kernels.int8_tile import (
    CENTRE_LEVELS,
    PANEL,
    ROW_LEVELS,
    padded,
    products,
    quantise,
    signed_products,
)
from dclust.kernels.simd import (
    Vector,
    bits,
    fma,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    where,
)
from dclust.kernels.tile import GROUP, Frame, squared_distance
from dclust.kernels.tile_search import DOWN, TINY, UP

_BATCH_BYTES = 2**19
_HUGE = np.float32(1e30)
# Covers the float32 arithmetic that turns a product into a bound.
_SLACK = 2.0**-19
_LANE_NUMBERS = np.arange(PANEL, dtype=np.float32)
STEP, SUM, NORM, ERROR = range(4)


class Bounds(NamedTuple):
    labels: np.ndarray
    bounds: np.ndarray  # (groups, rows): on the distance to every centre of the group but the row's own
    codes: np.ndarray  # (rows, padded features) int8
    facts: np.ndarray  # (rows, 4): STEP, SUM, NORM, ERROR


class Coded(NamedTuple):
    """The centres in panels, in an order that puts neighbours in one group."""

    panels: np.ndarray
    facts: np.ndarray  # (panels, 4, PANEL): -2 step, squared norm, -2 norm, -2 error
    order: np.ndarray
    group_of: np.ndarray
    group_moved: np.ndarray
    panels_per_group: int
    scale: float


def neighbourly_order(centres: np.ndarray) -> np.ndarray:
    """Halve the centres along their widest direction, again and again."""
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
        group_moved = np.maximum.reduceat(moved[order], np.arange(0, n_centres, per_group * PANEL))
        with np.errstate(over="ignore"):
            self._coded = Coded(
                np.ascontiguousarray(words[slots].transpose(0, 2, 1)),
                np.ascontiguousarray(terms[:, slots].transpose(1, 0, 2), np.float32),
                order,
                group_of,
                (group_moved * frame.scale * UP).astype(np.float32),
                per_group,
                frame.scale,
            )

    def assign(self, rows: np.ndarray, state: Bounds | None, tally: Tally) -> Bounds:
        """`state` is what the search before the centres' last move returned. It is updated in place."""
        if state is None:
            bounds = np.zeros((len(self._coded.group_moved), len(rows)), np.float32)
            state = Bounds(np.full(len(rows), -1, np.int32), bounds, *_encode(rows, self._frame, ROW_LEVELS))
        _assign(
            rows,
            self._centres,
            self._coded,
            state.labels,
            state.bounds,
            state.codes.view(np.int32),
            state.facts,
            tally,
        )
        return state


def _encode(vectors: np.ndarray, frame: Frame, levels: int) -> tuple[np.ndarray, np.ndarray]:
    codes = np.zeros((len(vectors), padded(vectors.shape[1])), np.int8)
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
    """|x|^2 + |c|^2 - 2 (coded x . coded c + (|x| + error x) error c + error x |c|)"""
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


@kernel
def _assign(
    rows: np.ndarray,
    centres: np.ndarray,
    coded: Coded,
    labels: np.ndarray,
    bounds: np.ndarray,
    codes: np.ndarray,
    facts: np.ndarray,
    tally: Tally,
) -> None:
    batch_rows = max(64, _BATCH_BYTES // (5 * rows.shape[1]))
    best, reach = np.empty(batch_rows), np.empty(batch_rows, np.float32)
    due = np.empty(batch_rows + GROUP, np.int64)
    raw = np.empty((GROUP, PANEL), np.int32)
    for first in range(0, len(rows), batch_rows):
        stop = min(first + batch_rows, len(rows))
        for row in range(first, stop):
            best[row - first] = (
                np.inf if labels[row] < 0 else squared_distance(rows, row, centres, labels[row])
            )
            reach[row - first] = _in_frame(best[row - first], coded.scale) * UP
        for group in range(len(bounds)):
            for place in range(np.uint64(first), np.uint64(stop)):
                bounds[group, place] = bounds[group, place] * DOWN - coded.group_moved[group]

        for group in range(len(bounds)):
            n_due = 0
            for place in range(np.uint64(first), np.uint64(stop)):
                due[np.uint64(n_due)] = place
                n_due += not bounds[group, place] > reach[place - np.uint64(first)]
            for number in range(n_due):
                bounds[group, due[number]] = _HUGE
            for number in range(n_due, n_due + GROUP):
                due[number] = first

            for panel in range(
                group * coded.panels_per_group, min((group + 1) * coded.panels_per_group, len(coded.panels))
            ):
                for start in range(0, n_due, GROUP):
                    products(coded.panels, panel, codes, due, start, raw)
                    for member in range(min(GROUP, n_due - start)):
                        row = due[start + member]
                        lower = _lower_bounds(raw, member, facts, row, coded.facts, panel)
                        least = smallest(lower)
                        while least < np.inf and np.sqrt(least) <= reach[row - first]:
                            lane = lowest_bit(bits(lower == least))
                            lower = where(load(_LANE_NUMBERS, 0) == lane, np.inf, lower)
                            least = smallest(lower)
                            if panel * PANEL + lane >= len(centres):
                                continue
                            rival, own = coded.order[panel * PANEL + lane], labels[row]
                            if rival == own:
                                continue
                            squared = squared_distance(rows, row, centres, rival)
                            if own < 0 or (squared, rival) < (best[row - first], own):
                                labels[row], rival = rival, own
                                best[row - first], squared = squared, best[row - first]
                                reach[row - first] = _in_frame(best[row - first], coded.scale) * UP
                            if rival >= 0:
                                home = coded.group_of[rival]
                                bounds[home, row] = min(bounds[home, row], _in_frame(squared, coded.scale))
                        bounds[group, row] = min(bounds[group, row], np.sqrt(least))
        add_rows(rows, first, stop, labels, centres, tally)
