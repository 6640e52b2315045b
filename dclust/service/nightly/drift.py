"""How far a night's clusters have moved from the last night's."""

from typing import Any

import numpy as np

from dclust.service.nightly.id_matching import Matching
from dclust.service.nightly.previous_model import feature_places, profile_of
from dclust.service.store.model import Model, Profile


def drift(model: Model, previous: Model, matching: Matching) -> dict[str, Any]:
    """Return run.json's account of the drift. Only clusters that have rows are listed."""
    now, before = profile_of(model), profile_of(previous)
    places = feature_places(previous, model)
    news = np.flatnonzero((matching.earlier >= 0) & (now.sizes > 0))
    news = news[before.sizes[matching.earlier[news]] > 0]
    news = news[np.argsort(model.cluster_ids[news])]
    olds, shares_features = matching.earlier[news], places.max() >= 0
    clusters: dict[str, dict[str, Any]] = {}
    if len(news):
        # A centre cannot be seen to move along a feature that has gone.
        centres = np.where(places >= 0, now.centres[news][:, places], before.centres[olds])
        moved = np.linalg.norm(centres - before.centres[olds], axis=1)
        relative = _relative_shifts(previous, before, olds, centres)
        for number, (new, old) in enumerate(zip(news, olds, strict=True)):
            clusters[str(model.cluster_ids[new])] = {
                "size": int(now.sizes[new]),
                "previous_size": int(before.sizes[old]),
                "size_change": float(now.sizes[new] / before.sizes[old] - 1),
                "centre_distance": float(moved[number]) if shares_features else None,
                "centre_shift": float(relative[number]) if shares_features else None,
            }
    ids = set(model.cluster_ids[now.sizes > 0].tolist())
    old_ids = set(previous.cluster_ids[before.sizes > 0].tolist())
    shifts = [cluster["centre_shift"] for cluster in clusters.values()]
    return {
        "since": previous.run_id,
        "clusters": clusters,
        "new_clusters": sorted(ids - old_ids),
        "retired_clusters": sorted(old_ids - ids),
        "changed_share": matching.changed_share,
        "max_centre_shift": max(shifts, default=None) if shares_features else None,
        "max_size_change": max((abs(cluster["size_change"]) for cluster in clusters.values()), default=None),
    }


def _relative_shifts(previous: Model, before: Profile, olds: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the centres' moves in the previous model's space, in rows' mean distances from a centre."""
    points = [previous.prepared_points(some) for some in (centres, before.centres[olds])]
    scale = before.sizes @ before.mean_distances / before.sizes.sum()
    if previous.metric == "cosine":
        points, scale = [p / np.linalg.norm(p, axis=1, keepdims=True) for p in points], np.sqrt(2 * scale)
    return np.linalg.norm(points[0] - points[1], axis=1) / (scale or 1)
