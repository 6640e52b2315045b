"""Both halves of an EM iteration for a Gaussian mixture, fused over tiles of rows that stay in cache.

Rows lie along the lanes. Every product is taken about a component's own mean, because the expanded
formulas cancel for tight or distant components.
"""

from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.panels import PIECE, Frame, pack_rows
from dclust.kernels.simd.exponential import exp
from dclust.kernels.simd.operations import (
    Vector,
    fma,
    lanes,
    load,
    load_like,
    maximum,
    splat,
    sqrt,
    store,
    store_first,
    total,
    where,
)
from dclust.kernels.simd.products import products
from dclust.kernels.simd.vectors import GROUP, aligned_zeros, n_lanes, padded

_PANELS = 8
# Smaller responsibilities count as none, before their products become subnormal and slow.
NEGLIGIBLE = 1e-18


class Gaussians(NamedTuple):
    """A mixture in the arithmetic's dtype. Arrays are (components, features) unless they say otherwise."""

    centres: np.ndarray  # the means, rounded
    residues: np.ndarray  # what the rounding left
    factors: np.ndarray  # (components or 1 or 0, groups, features, GROUP): triangles that whiten
    # Without a triangle each, the whitened deviation is (x - anchors) * scales + offsets.
    anchors: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray
    heights: np.ndarray  # (components,) each weighted log-density at its mean


class Results(NamedTuple):
    """Where `sweep` writes. It skips the work for arrays that are empty."""

    labels: np.ndarray  # (rows,) int32
    peaks: np.ndarray  # (rows,) the greatest weighted log-density
    masses: np.ndarray  # (rows,) the density of the mixture divided by exp(peak)
    probabilities: np.ndarray  # (rows, components)
    # The rest are float64 sums of x - centre, weighted by responsibility.
    counts: np.ndarray  # (components,)
    sums: np.ndarray  # (components, features)
    squares: np.ndarray  # (components, features)
    scatter: np.ndarray  # (components or 1, features, features), in place of `squares`


def pack_gaussians(means: np.ndarray, factors: np.ndarray, heights: np.ndarray, dtype: np.dtype) -> Gaussians:
    """Lay a mixture out for `sweep`.

    `factors` whiten: they are a scale per component and feature, or an upper triangle for each or for all.
    """
    n_features = means.shape[1]
    centres = means.astype(dtype)
    residues = means - centres
    triangles = np.zeros(
        (len(factors) if factors.ndim == 3 else 0, n_features, padded(n_features, GROUP)), dtype
    )
    if factors.ndim == 2:
        anchors, scales, offsets = centres, factors, -residues * factors
    else:
        triangles[:, :, :n_features] = factors
        anchors, scales, offsets = (means - means[0]) @ factors[0], np.ones_like(means), np.zeros_like(means)
    groups = triangles.reshape(len(triangles), n_features, triangles.shape[2] // GROUP, GROUP).swapaxes(1, 2)
    arrays = centres, residues, groups, anchors, scales, offsets, heights
    return Gaussians(*(np.ascontiguousarray(array, dtype) for array in arrays))


def new_results(dtype: np.dtype, **wanted: np.ndarray) -> Results:
    nothing = np.empty(0, dtype)
    sums = np.empty(0), np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0, 0))
    return Results(np.empty(0, np.int32), nothing, nothing, nothing.reshape(0, 0), *sums)._replace(**wanted)


def sweep(rows: np.ndarray, weights: np.ndarray, model: Gaussians, results: Results) -> None:
    """Score rows of the model's dtype, and fill the `results`. `weights` are float64, at most 1, or empty."""
    n_components, n_features = model.centres.shape
    width = n_lanes(rows.dtype)
    tiles = aligned_zeros((3, _PANELS, padded(n_features, PIECE) + 1, width), rows.dtype)
    scores = aligned_zeros((_PANELS, n_components + 1, width), rows.dtype)
    _sweep(rows, weights, model, results, np.zeros(n_features, rows.dtype), *tiles, scores)


@inlined
def _at(tile: np.ndarray, panel: int, line: int) -> int:
    return (panel * tile.shape[1] + line) * lanes(tile)


@inlined
def _line(tile: np.ndarray, line: int) -> tuple[Vector, ...]:
    """Return one line of every panel, which then stays in registers."""
    first, step = line * lanes(tile), tile.shape[1] * lanes(tile)
    return (
        load(tile, first),
        load(tile, first + step),
        load(tile, first + 2 * step),
        load(tile, first + 3 * step),
        load(tile, first + 4 * step),
        load(tile, first + 5 * step),
        load(tile, first + 6 * step),
        load(tile, first + 7 * step),
    )


@inlined
def _score_by_triangle(
    tile: np.ndarray, panel: int, model: Gaussians, component: int, spare: np.ndarray, white: np.ndarray
) -> Vector:
    """Return a component's weighted log-density for a panel.

    If the components share the triangle, it leaves the whitened panel in `white` for the others.
    """
    n_groups, n_features = model.factors.shape[1:3]
    for feature in range(n_features):
        centre, residue = model.centres[component, feature], model.residues[component, feature]
        store(spare, _at(spare, 0, feature), load(tile, _at(tile, panel, feature)) - centre - residue)
    even = odd = splat(tile, 0)
    for group in range(n_groups):
        start = (component * n_groups + group) * n_features * GROUP
        block = products(
            model.factors, (start, 1, GROUP), spare, 0, min(n_features, (group + 1) * GROUP), None, 0
        )
        for member in range(GROUP):
            even, odd = odd, fma(block[member], block[member], even)
            if len(model.factors) == 1:
                store(white, _at(white, panel, group * GROUP + member), block[member])
    return fma(even + odd, -0.5, model.heights[component])


@inlined
def _add_square(sums: Vector, tile: np.ndarray, at: int, terms: tuple[float, float, float]) -> Vector:
    white = fma(load(tile, at) - terms[0], terms[1], terms[2])
    return fma(white, white, sums)


@inlined
def _score_by_feature(
    tile: np.ndarray, panel: int, model: Gaussians, component: int, scores: np.ndarray
) -> None:
    """Store a component's weighted log-density for four panels, which keeps enough sums in flight."""
    a = b = c = d = splat(tile, 0)
    for feature in range(model.anchors.shape[1]):
        place = component, feature
        terms = model.anchors[place], model.scales[place], model.offsets[place]
        a = _add_square(a, tile, _at(tile, panel, feature), terms)
        b = _add_square(b, tile, _at(tile, panel + 1, feature), terms)
        c = _add_square(c, tile, _at(tile, panel + 2, feature), terms)
        d = _add_square(d, tile, _at(tile, panel + 3, feature), terms)
    for step in range(4):
        score = fma((a, b, c, d)[step], -0.5, model.heights[component])
        store(scores, _at(scores, panel + step, component), score)


@inlined
def _respond(
    scores: np.ndarray, panel: int, weights: np.ndarray, start: int, count: int, results: Results
) -> None:
    """Write a panel's per-row results, and turn its scores into weighted responsibilities."""
    n_components, zero = scores.shape[1] - 1, splat(scores, 0)
    peak, label = load(scores, _at(scores, panel, 0)), zero
    for component in range(1, n_components):
        score = load(scores, _at(scores, panel, component))
        label = where(score > peak, component, label)
        peak = maximum(score, peak)
    store_first(results.peaks, start, peak, count)
    if len(results.labels):
        store_first(results.labels, start, label, count)
    if not len(results.masses):
        return

    mass = zero
    for component in range(n_components):
        density = exp(load(scores, _at(scores, panel, component)) - peak)
        store(scores, _at(scores, panel, component), density)
        mass += density
    store_first(results.masses, start, mass, count)
    share = 1 / mass
    if len(results.probabilities):
        for component in range(n_components):
            store(scores, _at(scores, panel, component), load(scores, _at(scores, panel, component)) * share)
        for lane in range(count):
            for component in range(n_components):
                results.probabilities[start + lane, component] = scores[panel, component, lane]
    elif len(results.counts):
        if len(weights):
            share = share * load_like(zero, weights, start, count)
        # The spare line leaves out the lanes past the last row.
        store(scores, _at(scores, panel, n_components), zero)
        store_first(scores, _at(scores, panel, n_components), share, count)
        share = load(scores, _at(scores, panel, n_components))
        for component in range(n_components):
            density = load(scores, _at(scores, panel, component))
            store(scores, _at(scores, panel, component), where(density < NEGLIGIBLE, 0, density * share))


@inlined
def _add_squares(
    tile: np.ndarray, scores: np.ndarray, component: int, model: Gaussians, out: Results
) -> None:
    shares = _line(scores, component)
    for feature in range(model.centres.shape[1]):
        sums = squares = splat(tile, 0)
        for panel in range(_PANELS):
            deviation = load(tile, _at(tile, panel, feature)) - model.centres[component, feature]
            weighted = deviation * shares[panel]
            sums += weighted
            squares = fma(weighted, deviation, squares)
        out.sums[component, feature] += total(sums)
        out.squares[component, feature] += total(squares)


@inlined
def _add_scatter(
    tile: np.ndarray, scores: np.ndarray, component: int, model: Gaussians, spare: np.ndarray, out: Results
) -> None:
    """Add a tile to a component's sums, and to the lower triangle of its scatter.

    The roots of the responsibilities serve as one more feature.
    """
    n_features, pool = model.centres.shape[1], min(component, len(out.scatter) - 1)
    for panel in range(_PANELS):
        root = sqrt(load(scores, _at(scores, panel, component)))
        store(spare, _at(spare, panel, n_features), root)
        for feature in range(n_features):
            deviation = load(tile, _at(tile, panel, feature)) - model.centres[component, feature]
            store(spare, _at(spare, panel, feature), deviation * root)
    for i in range(n_features + 1):
        held = _line(spare, i)
        for j in range(min(i + 1, n_features)):
            sums = splat(tile, 0)
            for panel in range(_PANELS):
                sums = fma(held[panel], load(spare, _at(spare, panel, j)), sums)
            if i < n_features:
                out.scatter[pool, i, j] += total(sums)
            else:
                out.sums[component, j] += total(sums)


@kernel(allocates=False)
def _sweep(
    rows: np.ndarray,
    weights: np.ndarray,
    model: Gaussians,
    results: Results,
    origin: np.ndarray,
    tile: np.ndarray,
    spare: np.ndarray,
    white: np.ndarray,
    scores: np.ndarray,
) -> None:
    n_components, width = len(model.centres), lanes(tile)
    for start in range(0, len(rows), _PANELS * width):
        for panel in range(_PANELS):
            first = min(start + panel * width, len(rows) - 1)
            pack_rows(rows, None, first, min(width, len(rows) - first), Frame(origin, 1.0), tile, panel)

        for component in range(len(model.factors)):
            for panel in range(_PANELS):
                score = _score_by_triangle(tile, panel, model, component, spare, white)
                store(scores, _at(scores, panel, component), score)
        for panel in range(0, _PANELS, 4):
            for component in range(len(model.factors), n_components):
                _score_by_feature(white if len(model.factors) else tile, panel, model, component, scores)

        for panel in range(_PANELS):
            first = start + panel * width
            _respond(scores, panel, weights, first, max(0, min(width, len(rows) - first)), results)

        for component in range(len(results.counts)):
            shares = splat(tile, 0)
            for panel in range(_PANELS):
                shares += load(scores, _at(scores, panel, component))
            count = total(shares)
            results.counts[component] += count
            if count and len(results.scatter):
                _add_scatter(tile, scores, component, model, spare, results)
            elif count:
                _add_squares(tile, scores, component, model, results)
