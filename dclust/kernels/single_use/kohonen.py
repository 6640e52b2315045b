"""Kohonen's online rule. Each row moves the map before the next is matched, so the tile cannot help."""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.simd.exponential import exp
from dclust.kernels.simd.operations import bits, fma, lanes, load, lowest_bit, smallest, splat, store

# Pulls below exp(-_REACH) of the winner's are skipped.
_REACH = 16.0


@kernel
def train_online(
    rows: np.ndarray,
    order: np.ndarray,
    rates: np.ndarray,
    sigmas: np.ndarray,
    places: np.ndarray,
    units: np.ndarray,
) -> None:
    """Show the map the rows named by `order`, each with its own learning rate and neighbourhood width.

    `units` is (groups, features, lanes) and `places` is (groups, 2, lanes), with a unit in each lane.
    Spare lanes repeat the last unit, and so never win.
    """
    n_groups, n_features, width = len(units), units.shape[1], lanes(units)
    for step in range(len(order)):
        row = rows[order[step]]
        winner, least = 0, np.inf
        for group in range(n_groups):
            squared = splat(units, 0)
            for feature in range(n_features):
                difference = load(units, (group * n_features + feature) * width) - row[feature]
                squared = fma(difference, difference, squared)
            if bits(squared < least):
                least = smallest(squared)
                winner = group * width + lowest_bit(bits(squared == least))

        home, lane = winner // width, winner % width
        for group in range(n_groups):
            down = load(places, 2 * group * width) - places[home, 0, lane]
            across = load(places, (2 * group + 1) * width) - places[home, 1, lane]
            exponent = fma(down, down, across * across) * (-0.5 / sigmas[step] ** 2)
            if bits(exponent > -_REACH):
                pull = exp(exponent) * rates[step]
                for feature in range(n_features):
                    at = (group * n_features + feature) * width
                    values = load(units, at)
                    store(units, at, fma(row[feature] - values, pull, values))
