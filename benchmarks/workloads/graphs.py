"""Agglomerative clustering, DBSCAN and spectral clustering."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import fashion_mnist, synthetic
from benchmarks.workload import Workload, call


def labels_from(target: str, rows: np.ndarray, **parameters: Any) -> np.ndarray:
    return call(target, **parameters).fit(rows).labels_


def dclust_linkage(method: str, rows: np.ndarray) -> np.ndarray:
    return call("dclust:AgglomerativeClustering", 20, linkage=method).fit(rows).linkage_matrix_


def linkage(name: str, shape: str, make: Any, method: str, required: float | None = None) -> Workload:
    entrants = {
        "dclust": partial(dclust_linkage, method),
        "fastcluster": partial(call, "fastcluster:linkage", method=method),
    }
    if method not in ("complete", "average"):
        entrants["fastcluster, vector"] = partial(call, "fastcluster:linkage_vector", method=method)
    return Workload(
        name,
        f"{method.capitalize()} linkage, {shape}",
        make,
        entrants,
        lambda rows, merges: merges[:, 2].sum(),
        "sum of heights",
        required,
    )


def grid_dbscan(eps: float, rows: np.ndarray) -> np.ndarray:
    return call("dbscan:DBSCAN", rows.astype(np.float64), eps=eps, min_samples=10)[0]


def dbscan(name: str, shape: str, make: Any, eps: float, required: float | None, grid: bool) -> Workload:
    entrants = {
        "dclust": partial(labels_from, "dclust:DBSCAN", eps=eps, min_samples=10),
        "scikit-learn": partial(labels_from, "sklearn.cluster:DBSCAN", eps=eps, min_samples=10, n_jobs=-1),
    }
    return Workload(
        name,
        f"DBSCAN, {shape}, eps {eps:g}",
        make,
        entrants | ({"dbscan": partial(grid_dbscan, eps)} if grid else {}),
        lambda rows, labels: (labels < 0).sum(),
        "noise rows",
        required,
    )


def normalised_cut(rows: np.ndarray, labels: np.ndarray) -> float:
    """On the graph of ten neighbours. Lower is better."""
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(rows.astype(np.float64), 9)
    members = np.equal.outer(labels, np.unique(labels)).astype(np.float64)
    between = members.T @ ((graph + graph.T) @ members)
    return float((1 - between.diagonal() / between.sum(axis=1)).sum())


def spectral(
    name: str, title: str, make: Any, graph: dict, solvers: list[str], required: float | None = None
) -> Workload:
    fit = partial(labels_from, n_clusters=10, random_state=0, **graph)
    entrants = {"dclust": partial(fit, "dclust:SpectralClustering")}
    for solver in solvers:
        theirs = partial(fit, "sklearn.cluster:SpectralClustering", eigen_solver=solver, n_jobs=-1)
        entrants[f"scikit-learn, {solver.upper()}"] = theirs
    return Workload(
        name, f"Spectral, {title}, k=10", make, entrants, normalised_cut, "normalised cut", required
    )


NEAREST = {"affinity": "nearest_neighbors", "n_neighbors": 10}
BOTH = ["arpack", "lobpcg"]

WORKLOADS = [
    linkage("ward", "30k x 32", synthetic(30_000, 32), "ward", required=8),
    linkage("ward-float64", "20k x 4, float64", synthetic(20_000, 4, dtype="float64"), "ward"),
    linkage("ward-fashion", "10k of Fashion-MNIST", fashion_mnist(10_000), "ward"),
    *(
        linkage(f"linkage-{method}", "15k x 32", synthetic(15_000, 32), method)
        for method in ("single", "complete", "average", "centroid")
    ),
    dbscan("dbscan", "100k x 16", synthetic(100_000, 16), 0.9, required=5, grid=False),
    dbscan("dbscan-plane", "1M x 2", synthetic(1_000_000, 2), 0.01, required=1, grid=True),
    dbscan(
        "dbscan-float64", "300k x 5, float64", synthetic(300_000, 5, 20, "float64"), 0.25, None, grid=True
    ),
    dbscan("dbscan-fashion", "30k of Fashion-MNIST", fashion_mnist(30_000), 900, None, grid=False),
    spectral("spectral", "10 neighbours, 20k x 16", synthetic(20_000, 16, 10), NEAREST, ["lobpcg"], 2),
    spectral(
        "spectral-plane",
        "10 neighbours, 50k x 2, float64",
        synthetic(50_000, 2, 10, "float64"),
        NEAREST,
        ["arpack"],
    ),
    spectral(
        "spectral-fashion", "10 neighbours, 20k of Fashion-MNIST", fashion_mnist(20_000), NEAREST, ["lobpcg"]
    ),
    spectral("spectral-rbf", "RBF, 6k x 16", synthetic(6000, 16, 10), {"gamma": 1}, BOTH),
    spectral("spectral-rbf-plane", "RBF, 6k x 2", synthetic(6000, 2, 10), {"gamma": 30}, BOTH),
]
