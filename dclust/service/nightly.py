"""Carrying clusters from one night to the next: the start, the ids, and the drift.

Tonight's rows are labelled by both models, and clusters that share rows are the same cluster. A row counts
only if it is typical of its old cluster. Otherwise a large new group, which the old model must also put
somewhere, would take the id of its nearest neighbour.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dclust.algorithms.neighbours import nearest_neighbours
from dclust.engine.block import MISSING, NOISE, Block
from dclust.engine.blocks import Blocks
from dclust.metrics.contingency import Contingency
from dclust.service.model import Model, Profile
from dclust.service.totals import Means, input_means_of

# By Cantelli's inequality, at least 90% of a cluster's own rows are typical of it.
_TYPICAL_DEVIATIONS = 3
# Two clusters may be the same when they share this much of the smaller one.
_LEAST_OVERLAP = 0.1


def feature_order(previous: Model, model: Model) -> np.ndarray | None:
    """Where the previous model's features are among tonight's, or None if some are not."""
    if previous.feature_names is None or model.feature_names is None:
        if previous.n_features == model.n_features:
            return np.arange(model.n_features)
    elif previous.feature_names == model.feature_names:
        return np.arange(model.n_features)
    place = {name: number for number, name in enumerate(_names(model))}
    found = [place.get(name) for name in _names(previous)]
    return None if None in found else np.array(found)


def _profile(model: Model) -> Profile:
    assert model.profile is not None  # every finished model that clusters has one
    return model.profile


def _names(model: Model) -> Sequence[str]:
    return model.feature_names or [f"x{number}" for number in range(model.n_features)]


def warm_start(clusterer: Any, transforms: Model, previous: Model) -> Any:
    """The clusterer, set to start from the previous centres as tonight's transforms place them."""
    if previous.profile is None or not hasattr(clusterer, "starting_from"):
        return clusterer
    order = feature_order(previous, transforms)
    present = np.isfinite(previous.profile.centres).all(axis=1)
    if order is None or len(order) != transforms.n_features or not present.any():
        return clusterer
    centres = transforms.prepared_points(previous.profile.centres[present][:, np.argsort(order)])
    placed = np.isfinite(centres).all(axis=1)
    return (
        clusterer.starting_from(centres[placed], previous.profile.sizes[present][placed])
        if placed.any()
        else clusterer
    )


def with_previous_rows(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Adds the column `previous`: each row in the space that the old model clustered, or NaN."""
    blocks = previous.prepared(Blocks(raw.layout, len(order), raw.dtype, stages=()))
    return raw.then(partial(_place_as_before, [stage.function for stage in blocks.stages], order))


def with_previous_labels(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Adds the columns `previous`, the old model's labels, and `typical`, those of its typical rows."""
    assert previous.clusterer is not None
    start = Blocks(raw.layout, len(order), raw.dtype, stages=())
    blocks = previous.clusterer.labelled(previous.prepared(start))
    blocks = blocks.with_column("distance", previous.outputs(blocks.dtype)["distance"])
    profile = _profile(previous)
    radii = (profile.mean_distances + _TYPICAL_DEVIATIONS * profile.distance_deviations) * (1 + 1e-5)
    functions = [stage.function for stage in blocks.stages]
    return raw.then(partial(_label_as_before, functions, order, np.append(radii, 0)))


def _as_before(functions: list[Callable[[Block], Block]], order: np.ndarray, block: Block) -> Block:
    block = block.with_rows(block.rows.take(order, axis=1))
    for function in functions:
        block = function(block)
    return block


def _place_as_before(functions: list[Callable[[Block], Block]], order: np.ndarray, block: Block) -> Block:
    before = _as_before(functions, order, block)
    return block.with_column("previous", block.compact(before.expand(before.rows, np.nan)))


def _label_as_before(
    functions: list[Callable[[Block], Block]], order: np.ndarray, radii: np.ndarray, block: Block
) -> Block:
    before = _as_before(functions, order, block)
    labels = before.columns["labels"]
    typical = np.where(before.columns["distance"] <= radii[labels], labels, NOISE)
    for name, values in (("previous", labels), ("typical", typical)):
        block = block.with_column(name, block.compact(before.expand(values, MISSING)))
    return block


class Overlap(NamedTuple):
    every: Contingency | None
    typical: Contingency | None
    inputs: Means


def overlap_of(n_clusters: int, block: Block) -> Overlap:
    tables = (
        Contingency.of(block.columns[name], block.columns["labels"]) for name in ("previous", "typical")
    )
    every, typical = tables
    return Overlap(every, typical, input_means_of(n_clusters, block))


@dataclass(frozen=True)
class Matching:
    earlier: np.ndarray  # for each of tonight's clusters, the position of the one it continues, or -1
    changed_share: float


def match_clusters(overlap: Overlap, previous: Model, order: np.ndarray) -> Matching:
    from scipy.sparse import coo_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    centres, old_sizes = overlap.inputs.values[:, order], _profile(previous).sizes
    n_new, n_old = len(centres), len(old_sizes)
    if overlap.every is None:
        return Matching(np.full(n_new, -1), 1.0)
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

    # A cluster that has moved as a whole has few typical rows, but has not gone half-way to another.
    old, new, shared = candidates(overlap.every)
    near = _has_stayed(previous, old, centres[new])
    weak = old[near], new[near], shared[near] / (1 + counts.sum())
    old, new, worth = map(np.concatenate, zip(candidates(overlap.typical), weak, strict=True))
    worth = worth * _closeness(old, _profile(previous).centres[old] - centres[new])
    # Each cluster also has a partner of its own, which stands for being new. Weights may not be zero.
    graph = coo_array((worth, (new.astype(np.int32), old.astype(np.int32))), (n_new, n_old)).tocsr()
    graph.data += 1
    partners = min_weight_full_bipartite_matching(hstack([graph, eye_array(n_new)]).tocsr(), maximize=True)[1]
    earlier = np.where(partners < n_old, partners, -1)
    unchanged = np.where(news >= 0, (olds >= 0) & (earlier[news] == olds), olds < 0)
    return Matching(earlier, float(counts[~unchanged].sum() / counts.sum()))


def _closeness(old: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """1 for an old cluster's nearest candidate in the input's units, and less for the others.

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


def _placed(previous: Model, centres: np.ndarray) -> np.ndarray:
    """Centres in the space that the previous model clustered. NaN stays NaN."""
    present = np.isfinite(centres).all(axis=1)
    points = previous.prepared_points(centres[present]) if present.any() else np.empty((0, 1))
    placed = np.full((len(centres), points.shape[1]), np.nan)
    placed[present] = points
    return placed


def _has_stayed(previous: Model, positions: np.ndarray, centres: np.ndarray) -> np.ndarray:
    before = _placed(previous, _profile(previous).centres)
    present, gaps = np.isfinite(before).all(axis=1), np.full(len(before), np.inf)
    if present.sum() > 1:
        gaps[present] = nearest_neighbours(before[present], 1).distances[:, 0]
    return np.linalg.norm(_placed(previous, centres) - before[positions], axis=1) < gaps[positions] / 2


def assign_ids(earlier: np.ndarray, previous_ids: np.ndarray, next_id: int) -> np.ndarray:
    is_new = earlier < 0
    ids = (next_id - 1 + is_new.cumsum()).astype(np.int32)
    ids[~is_new] = previous_ids[earlier[~is_new]]
    return ids


def drift(model: Model, previous: Model, matching: Matching) -> dict[str, Any]:
    """For run.json. Only clusters that have rows are listed."""
    now, before = _profile(model), _profile(previous)
    order = feature_order(previous, model)
    news = np.flatnonzero((matching.earlier >= 0) & (now.sizes > 0))
    news = news[before.sizes[matching.earlier[news]] > 0]
    news = news[np.argsort(model.cluster_ids[news])]
    olds, clusters = matching.earlier[news], {}
    if len(news):
        centres = now.centres[news][:, order]
        moved = np.linalg.norm(centres - before.centres[olds], axis=1)
        relative = _relative_shifts(previous, before, olds, centres)
        for number, (new, old) in enumerate(zip(news, olds, strict=True)):
            clusters[str(model.cluster_ids[new])] = {
                "size": int(now.sizes[new]),
                "previous_size": int(before.sizes[old]),
                "size_change": float(now.sizes[new] / before.sizes[old] - 1),
                "centre_distance": float(moved[number]),
                "centre_shift": float(relative[number]),
            }
    ids, old_ids = (
        set(model.cluster_ids[now.sizes > 0].tolist()),
        set(previous.cluster_ids[before.sizes > 0].tolist()),
    )
    return {
        "since": previous.run_id,
        "clusters": clusters,
        "new_clusters": sorted(ids - old_ids),
        "retired_clusters": sorted(old_ids - ids),
        "changed_share": matching.changed_share,
        "max_centre_shift": max((cluster["centre_shift"] for cluster in clusters.values()), default=None),
        "max_size_change": max((abs(cluster["size_change"]) for cluster in clusters.values()), default=None),
    }


def _relative_shifts(previous: Model, before: Profile, olds: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """In the previous model's space, as a multiple of the rows' mean distance from their centres."""
    points = [_placed(previous, some) for some in (centres, before.centres[olds])]
    scale = before.sizes @ before.mean_distances / before.sizes.sum()
    if previous.metric == "cosine":
        points, scale = [p / np.linalg.norm(p, axis=1, keepdims=True) for p in points], np.sqrt(2 * scale)
    return np.linalg.norm(points[0] - points[1], axis=1) / (scale or 1)
