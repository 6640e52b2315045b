"""Affinity propagation."""

from functools import partial

import numpy as np

from benchmarks.data import inertia, synthetic
from benchmarks.workload import Workload, call


def exemplars(module: str, rows: np.ndarray) -> np.ndarray:
    return call(f"{module}:AffinityPropagation", damping=0.9, random_state=0).fit(rows).cluster_centers_


def net_cost(rows: np.ndarray, centres: np.ndarray) -> float:
    """What the messages minimise: squared distances to exemplars, plus the median one for each exemplar."""
    from scipy.spatial.distance import pdist

    return inertia(rows, centres) + len(centres) * np.median(pdist(rows, "sqeuclidean"))


def workload(name: str, dtype: str) -> Workload:
    return Workload(
        name,
        f"Affinity propagation, 4k x 16, damping 0.9, {dtype}",
        synthetic(4000, 16, dtype=dtype),
        {"dclust": partial(exemplars, "dclust"), "scikit-learn": partial(exemplars, "sklearn.cluster")},
        net_cost,
        "net cost",
        required=5,
        only_by_name=dtype != "float32",
    )


WORKLOADS = [workload("affinity", "float32"), workload("affinity-float64", "float64")]
