"""Fewer centres, by merging those whose union adds the least inertia."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance


def merge_closest(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return the points that are left after `count` merges by Ward's criterion, in linear memory."""
    points, weights = points.copy(), np.maximum(weights, 1e-300)
    _merge(points, weights, count)
    return points[weights > 0]


@inlined
def _cheapest_partner(points: np.ndarray, weights: np.ndarray, point: int) -> tuple[float, int]:
    least, partner = np.inf, -1
    for other in range(len(points)):
        if other != point and weights[other] > 0:
            cost = squared_distance(points, point, points, other) / (1 / weights[point] + 1 / weights[other])
            if partner < 0 or cost < least:
                least, partner = cost, other
    return least, partner


@kernel
def _merge(points: np.ndarray, weights: np.ndarray, count: int) -> None:
    # Costs only rise as clusters merge, so a stale one is a lower bound, renewed when it comes up.
    costs, partners = np.zeros(len(points)), np.empty(len(points), np.int64)
    renewed = np.zeros(len(points), np.int64)
    for point in range(len(points)):
        costs[point], partners[point] = _cheapest_partner(points, weights, point)
    for done in range(count):
        while True:
            point = -1
            for other in range(len(points)):
                if weights[other] > 0 and (point < 0 or costs[other] < costs[point]):
                    point = other
            if renewed[point] == done:
                break
            costs[point], partners[point] = _cheapest_partner(points, weights, point)
            renewed[point] = done
        partner = partners[point]
        share = weights[partner] / (weights[point] + weights[partner])
        for feature in range(points.shape[1]):
            points[point, feature] += share * (points[partner, feature] - points[point, feature])
        weights[point], weights[partner] = weights[point] + weights[partner], 0
