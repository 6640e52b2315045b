"""Which of tonight's clusters continue last night's, and so keep their ids.

Tonight's rows get labels from both nights, and clusters that share rows are the same cluster. A row that the
old model labels counts only if it is typical of its old cluster. Otherwise a large new group, which that
model must also put somewhere, would take the id of its nearest neighbour.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dclust.algorithms.centres.warm_start import EARLIER
from dclust.algorithms.neighbours import nearest_neighbours
from dclust.engine.block import Block
from dclust.metrics.contingency import Contingency
from dclust.service.cluster_totals import Means, input_means_of
from dclust.service.nightly.previous_model import profile_of
from dclust.service.store.model import Model

# Two clusters may be the same when they share this much of the smaller one.
_LEAST_OVERLAP = 0.1


class Overlap(NamedTuple):
    every: Contingency | None
    typical: Contingency | None
    inputs: Means


def overlap_of(n_clusters: int, block: Block) -> Overlap:
    labels = block.columns["labels"]
    every, typical = (Contingency.of(block.columns[name], labels) for name in (EARLIER, "typical"))
    return Overlap(every, typical, input_means_of(n_clusters, block))


@dataclass(frozen=True)
class Matching:
    earlier: np.ndarray  # for each of tonight's clusters, the position of the one it continues, or -1
    changed_share: float


def match_clusters(overlap: Overlap, previous: Model, order: np.ndarray | None) -> Matching:
    """Pair the clusters. Without the `order` of the old features, the shared rows alone decide."""
    from scipy.sparse import coo_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    old_sizes = profile_of(previous).sizes
    n_new, n_old = len(overlap.inputs.values), len(old_sizes)
    olds, news, counts = _cells(overlap.every)
    if not n_new:
        return Matching(np.arange(0), float(counts[olds >= 0].sum() / counts.sum()))
    new_sizes = np.bincount(news + 1, counts, n_new + 1)[1:]

    def candidates(table: Contingency | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        old, new, shared = _cells(table)
        real = (old >= 0) & (new >= 0)
        old, new, shared = old[real], new[real], shared[real]
        enough = shared >= _LEAST_OVERLAP * np.minimum(old_sizes[old], new_sizes[new])
        return old[enough], new[enough], shared[enough]

    old, new, worth = candidates(overlap.every)
    if order is not None:
        # A cluster that has moved as a whole has few typical rows, but has not gone half-way to another.
        centres = overlap.inputs.values[:, order]
        near = _has_stayed(previous, old, centres[new])
        weak = old[near], new[near], worth[near] / (1 + counts.sum())
        old, new, worth = map(np.concatenate, zip(candidates(overlap.typical), weak, strict=True))
        worth = worth * _closeness(old, profile_of(previous).centres[old] - centres[new])
    # Each cluster also has a partner of its own, which stands for being new. Weights may not be zero.
    graph = coo_array((worth, (new.astype(np.int32), old.astype(np.int32))), (n_new, n_old)).tocsr()
    graph.data += 1
    partners = min_weight_full_bipartite_matching(hstack([graph, eye_array(n_new)]).tocsr(), maximize=True)[1]
    earlier = np.where(partners < n_old, partners, -1)
    unchanged = np.where(news >= 0, (olds >= 0) & (earlier[news] == olds), olds < 0)
    return Matching(earlier, float(counts[~unchanged].sum() / counts.sum()))


def _closeness(old: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return 1 for an old cluster's nearest candidate in the input's units, and less for the others.

    The old transforms may have dropped the very direction in which a new group differs.
    """
    distances = np.nan_to_num(np.linalg.norm(moves, axis=1))
    least = np.full(old.max(initial=0) + 1, np.inf)
    np.minimum.at(least, old, distances)
    return np.divide(least[old], distances, out=np.ones(len(old)), where=distances > 0)


def _cells(table: Contingency | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if table is None:
        return np.arange(0), np.arange(0), np.arange(0)
    return table.classes[table.class_codes], table.clusters[table.cluster_codes], table.counts


def _has_stayed(previous: Model, positions: np.ndarray, centres: np.ndarray) -> np.ndarray:
    before = previous.prepared_points(profile_of(previous).centres)
    present, gaps = np.isfinite(before).all(axis=1), np.full(len(before), np.inf)
    if present.sum() > 1:
        gaps[present] = nearest_neighbours(before[present], 1).distances[:, 0]
    return np.linalg.norm(previous.prepared_points(centres) - before[positions], axis=1) < gaps[positions] / 2


def assign_ids(earlier: np.ndarray, previous_ids: np.ndarray, next_id: int) -> np.ndarray:
    is_new = earlier < 0
    ids = (next_id - 1 + is_new.cumsum()).astype(np.int32)
    ids[~is_new] = previous_ids[earlier[~is_new]]
    return ids
