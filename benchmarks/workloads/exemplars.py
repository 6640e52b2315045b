"""Affinity propagation."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.data import inertia, mixture
from benchmarks.workload import Workload


def exemplars(module: str, rows: np.ndarray) -> np.ndarray:
    return import_module(module).AffinityPropagation(damping=0.9, random_state=0).fit(rows).cluster_centers_


def net_cost(rows: np.ndarray, centres: np.ndarray) -> float:
    """What the messages minimise: squared distances to exemplars, plus the median one for each exemplar."""
    from scipy.spatial.distance import pdist

    return inertia(rows, centres) + len(centres) * np.median(pdist(rows, "sqeuclidean"))


def workload(name: str, dtype: str, in_default_set: bool) -> Workload:
    return Workload(
        name,
        f"Affinity propagation, 4k x 16, damping 0.9, {dtype}",
        lambda scale: mixture(int(4000 * scale), 16, 20).astype(dtype),
        {"dclust": partial(exemplars, "dclust"), "scikit-learn": partial(exemplars, "sklearn.cluster")},
        net_cost,
        "net cost",
        required=5,
        in_default_set=in_default_set,
    )


WORKLOADS = [workload("affinity", "float32", True), workload("affinity-float64", "float64", False)]
