"""Agglomeration in rounds of many merges, in linear memory, with the searches on the tile and on threads."""

from functools import partial

import numpy as np

from dclust.algorithms.agglomerative.linkage_steps import (
    CentroidClusters,
    Merges,
    nearest_neighbour_chain,
    shares_for,
)
from dclust.engine.threads import on_threads, thread_cuts
from dclust.kernels.distance.panels import frame_for
from dclust.kernels.distance.tile import pack_points
from dclust.kernels.neighbours.forest import unite_pairs
from dclust.kernels.neighbours.search import Rules, search

# In units of one row's search on the tile: a round's own upkeep, and one merge by the chain.
_ROUND_COST = 400
_CHAIN_COST = 30


def nearest_partners(
    points: np.ndarray, which: np.ndarray, tags: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the points numbered `which`, the nearest with another tag, and the height of that merge."""
    packed = pack_points(points, frame_for(points), np.float32)
    find = partial(search, points, points, packed, 1, rules=Rules.of(tags, shares))
    found = on_threads(find, [which[cut] for cut in thread_cuts(len(which), points.size + 8 * len(points))])
    partners, costs = (np.concatenate(parts)[:, 0] for parts in zip(*found, strict=True))
    return partners, np.sqrt(costs)


def ward_rounds(centroids: np.ndarray, sizes: np.ndarray) -> Merges:
    """Merge all mutually nearest pairs at once. A cluster's nearest stands until that one merges."""
    # Ties go to the lowest number, which on a lattice in order would leave one mutual pair per round.
    rows = np.random.default_rng(0).permutation(len(sizes))
    centroids, sizes = centroids[rows], sizes[rows]
    partners, heights = np.zeros(len(rows), np.int64), np.zeros(len(rows))
    stale, merges = np.arange(len(rows)), []
    while len(rows) > 1:
        slots = np.arange(len(rows))
        partners[stale], heights[stale] = nearest_partners(centroids, stale, slots, shares_for(sizes, True))
        merging = partners[partners] == slots
        kept = np.flatnonzero(merging & (slots < partners))
        if len(kept) * _CHAIN_COST < _ROUND_COST + len(stale):
            break
        gone = partners[kept]
        merges.append(Merges(rows[gone], rows[kept], heights[kept]))
        sizes[kept] += sizes[gone]
        centroids[kept] += (centroids[gone] - centroids[kept]) * (sizes[gone] / sizes[kept])[:, None]

        alive = ~merging | (slots < partners)
        stale = np.flatnonzero(merging[partners][alive])
        partners = (np.cumsum(alive) - 1)[partners[alive]]
        rows, centroids, sizes, heights = rows[alive], centroids[alive], sizes[alive], heights[alive]
    rest = nearest_neighbour_chain(CentroidClusters(centroids, sizes, ward=True))
    return Merges.joined([*merges, rest.among(rows)])


def boruvka_tree(points: np.ndarray) -> Merges:
    """A Euclidean minimum spanning tree: in a round, every part but the largest takes its shortest edge."""
    every = np.arange(len(points))
    parts, partners, lengths = every.copy(), every.copy(), np.zeros(len(points))
    shares, edges = np.full(len(points), 0.5), [Merges.listed([])]
    while parts.any():
        # Once a row's partner is in its own part, the length is only a lower bound.
        known = parts[partners] != parts
        shortest = np.full(len(points), np.inf)
        np.minimum.at(shortest, parts[known], lengths[known])
        shortest[np.bincount(parts).argmax()] = -1
        stale = np.flatnonzero(~known & (lengths < shortest[parts]))
        partners[stale], lengths[stale] = nearest_partners(points, stale, parts, shares)
        known[stale] = True
        np.minimum.at(shortest, parts[stale], lengths[stale])

        offers = np.flatnonzero(known & (lengths == shortest[parts]))
        chosen = offers[np.unique(parts[offers], return_index=True)[1]]
        # Equal edges can close a circle.
        found = Merges(chosen, partners[chosen], lengths[chosen])
        edges.append(found.take(unite_pairs(parts, found.firsts, found.seconds)))
    return Merges.joined(edges)
