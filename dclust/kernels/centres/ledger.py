"""Cluster sums that are kept from pass to pass, so that only rows which change cluster are read.

Sums updated by differences would depend on their history, and so on which blocks were cached. Here each
term is first rounded to a step so coarse that no sum of such terms rounds at all. The step follows from the
cluster's present members, and is at most 2 ** -47 of what their distances from its *anchor* could add up to.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance
from dclust.kernels.simd.vectors import UNWEIGHTED

# Steps are powers of 2 ** _STEP_BITS. A cluster is added up again when its step changes.
_STEP_BITS = 4


class Ledger(NamedTuple):
    labels: np.ndarray  # (rows,) as they were entered, or -1
    squared: np.ndarray  # (rows,) the distance to that cluster's anchor
    anchors: np.ndarray  # (clusters, features)
    rounders: np.ndarray  # (clusters,) adding and then subtracting this rounds a term to the step
    offsets: np.ndarray  # (clusters, features) the sums of x - anchor

    @classmethod
    def empty(cls, n_rows: int, centres: np.ndarray) -> Self:
        anchors, rounders = np.full(centres.shape, np.nan), np.zeros(len(centres))
        return cls(
            np.full(n_rows, -1, np.int32), np.empty(n_rows), anchors, rounders, np.empty(centres.shape)
        )

    def sums(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None,
        labels: np.ndarray,
        anchors: np.ndarray,
        centres: np.ndarray,
    ) -> np.ndarray:
        """Return `cluster_sums`, given anchors near the centres. What was entered before changes nothing."""
        return _sums(self, rows, UNWEIGHTED if weights is None else weights, labels, anchors, centres)


@inlined
def _enter(ledger: Ledger, rows: np.ndarray, row: int, weight: float, label: int, sign: float) -> None:
    values, anchor, offsets = rows[row], ledger.anchors[label], ledger.offsets[label]
    rounder = ledger.rounders[label]
    for feature in range(np.uint64(len(values))):
        offsets[feature] += sign * ((values[feature] - anchor[feature]) * weight + rounder - rounder)


@kernel
def _sums(
    ledger: Ledger,
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    anchors: np.ndarray,
    centres: np.ndarray,
) -> np.ndarray:
    n_clusters, n_features = centres.shape
    sums, is_stale = np.zeros((n_clusters, n_features + 2)), np.zeros(n_clusters, np.bool_)
    scatters, totals = np.zeros(n_clusters), np.zeros(n_clusters)
    for cluster in range(n_clusters):
        for feature in range(n_features):
            is_stale[cluster] |= ledger.anchors[cluster, feature] != anchors[cluster, feature]
            ledger.anchors[cluster, feature] = anchors[cluster, feature]

    for row in range(np.uint64(len(rows))):
        label, weight = np.uint32(labels[row]), weights[row] if len(weights) else 1.0
        if labels[row] != ledger.labels[row] or is_stale[label]:
            ledger.squared[row] = squared_distance(rows, np.int64(row), anchors, labels[row])
        scatters[label] += weight * ledger.squared[row]
        totals[label] += weight

    for cluster in range(n_clusters):
        # By Cauchy and Schwarz, the sizes of a feature's terms add up to less than 2 ** exponent.
        exponent = math.frexp(np.sqrt(totals[cluster]) * np.sqrt(scatters[cluster]))[1]
        rounder = math.ldexp(3.0, -(-exponent // _STEP_BITS) * _STEP_BITS)
        is_stale[cluster] |= rounder != ledger.rounders[cluster]
        ledger.rounders[cluster] = rounder
        for feature in range(n_features if is_stale[cluster] else 0):
            ledger.offsets[cluster, feature] = 0

    for row in range(np.uint64(len(rows))):
        new, old = labels[row], ledger.labels[row]
        if new != old or is_stale[np.uint32(new)]:
            weight = weights[row] if len(weights) else 1.0
            if old >= 0 and not is_stale[old]:
                _enter(ledger, rows, np.int64(row), weight, old, -1.0)
            _enter(ledger, rows, np.int64(row), weight, new, 1.0)
            ledger.labels[row] = new

    for cluster in range(n_clusters):
        scatter = scatters[cluster]
        for feature in range(n_features):
            drift, offset = (
                centres[cluster, feature] - anchors[cluster, feature],
                ledger.offsets[cluster, feature],
            )
            sums[cluster, feature] = offset - totals[cluster] * drift
            scatter -= drift * (offset + sums[cluster, feature])
        sums[cluster, n_features], sums[cluster, n_features + 1] = (
            0 if scatter < 0 else scatter,
            totals[cluster],
        )
    return sums
