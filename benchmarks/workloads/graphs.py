"""Agglomerative clustering, DBSCAN and spectral clustering."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.data import fashion_mnist, mixture
from benchmarks.workload import Workload

LIBRARIES = {"dclust": "dclust", "scikit-learn": "sklearn.cluster"}


def rows_of(n_rows: int, n_features: int, n_groups: int, dtype: type, scale: float) -> np.ndarray:
    return mixture(int(n_rows * scale), n_features, n_groups).astype(dtype, copy=False)


def images(n_rows: int, scale: float) -> np.ndarray:
    return fashion_mnist()[: int(n_rows * scale)].copy()


def labels_from(library: str, class_name: str, rows: np.ndarray, **parameters: Any) -> np.ndarray:
    return getattr(import_module(LIBRARIES[library]), class_name)(**parameters).fit(rows).labels_


def dclust_linkage(method: str, rows: np.ndarray) -> np.ndarray:
    import dclust

    return dclust.AgglomerativeClustering(20, linkage=method).fit(rows).linkage_matrix_


def fastcluster_linkage(function: str, method: str, rows: np.ndarray) -> np.ndarray:
    return getattr(import_module("fastcluster"), function)(rows, method)


def linkage(name: str, shape: str, make: Any, method: str, required: float | None = None) -> Workload:
    entrants = {
        "dclust": partial(dclust_linkage, method),
        "fastcluster": partial(fastcluster_linkage, "linkage", method),
    }
    if method not in ("complete", "average"):
        entrants["fastcluster, vector"] = partial(fastcluster_linkage, "linkage_vector", method)
    return Workload(
        name,
        f"{method.capitalize()} linkage, {shape}",
        make,
        entrants,
        lambda rows, merges: merges[:, 2].sum(),
        "sum of heights",
        required,
        in_default_set=required is not None,
    )


def grid_dbscan(eps: float, rows: np.ndarray) -> np.ndarray:
    return import_module("dbscan").DBSCAN(rows.astype(np.float64), eps=eps, min_samples=10)[0]


def dbscan(name: str, shape: str, make: Any, eps: float, required: float | None, grid: bool) -> Workload:
    entrants = {
        "dclust": partial(labels_from, "dclust", "DBSCAN", eps=eps, min_samples=10),
        "scikit-learn": partial(labels_from, "scikit-learn", "DBSCAN", eps=eps, min_samples=10, n_jobs=-1),
    }
    return Workload(
        name,
        f"DBSCAN, {shape}, eps {eps:g}",
        make,
        entrants | ({"dbscan": partial(grid_dbscan, eps)} if grid else {}),
        lambda rows, labels: (labels < 0).sum(),
        "noise rows",
        required,
        in_default_set=required is not None,
    )


def normalised_cut(rows: np.ndarray, labels: np.ndarray) -> float:
    """On the graph of ten neighbours. Lower is better."""
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(rows.astype(np.float64), 9)
    members = np.equal.outer(labels, np.unique(labels)).astype(np.float64)
    between = members.T @ ((graph + graph.T) @ members)
    return float((1 - between.diagonal() / between.sum(axis=1)).sum())


def spectral(name: str, shape: str, make: Any, solver: str, required: float | None = None) -> Workload:
    shared = {"n_clusters": 10, "affinity": "nearest_neighbors", "n_neighbors": 10, "random_state": 0}
    theirs = partial(labels_from, "scikit-learn", "SpectralClustering", n_jobs=-1, **shared)
    return Workload(
        name,
        f"Spectral, 10 neighbours, {shape}, k=10",
        make,
        {
            "dclust": partial(labels_from, "dclust", "SpectralClustering", **shared),
            f"scikit-learn, {solver.upper()}": partial(theirs, eigen_solver=solver),
        },
        normalised_cut,
        "normalised cut",
        required,
        in_default_set=required is not None,
    )


def gaussian_spectral(name: str, shape: str, make: Any, gamma: float) -> Workload:
    shared = {"n_clusters": 10, "gamma": gamma, "random_state": 0}
    theirs = partial(labels_from, "scikit-learn", "SpectralClustering", **shared)
    entrants = {"dclust": partial(labels_from, "dclust", "SpectralClustering", **shared)} | {
        f"scikit-learn, {solver.upper()}": partial(theirs, eigen_solver=solver)
        for solver in ("arpack", "lobpcg")
    }
    title = f"Spectral, RBF, {shape}, k=10"
    return Workload(name, title, make, entrants, normalised_cut, "normalised cut", in_default_set=False)


def single(n_rows: int, n_features: int, n_groups: int = 20) -> Any:
    return partial(rows_of, n_rows, n_features, n_groups, np.float32)


def double(n_rows: int, n_features: int, n_groups: int = 20) -> Any:
    return partial(rows_of, n_rows, n_features, n_groups, np.float64)


WORKLOADS = [
    linkage("ward", "30k x 32", single(30_000, 32), "ward", required=8),
    linkage("ward-float64", "20k x 4, float64", double(20_000, 4), "ward"),
    linkage("ward-fashion", "10k of Fashion-MNIST", partial(images, 10_000), "ward"),
    *(
        linkage(f"linkage-{method}", "15k x 32", single(15_000, 32), method)
        for method in ("single", "complete", "average", "centroid")
    ),
    dbscan("dbscan", "100k x 16", single(100_000, 16), 0.9, required=5, grid=False),
    dbscan("dbscan-plane", "1M x 2", single(1_000_000, 2), 0.01, required=1, grid=True),
    dbscan("dbscan-float64", "300k x 5, float64", double(300_000, 5), 0.25, None, grid=True),
    dbscan("dbscan-fashion", "30k of Fashion-MNIST", partial(images, 30_000), 900, None, grid=False),
    spectral("spectral", "20k x 16", single(20_000, 16, 10), "lobpcg", required=2),
    spectral("spectral-plane", "50k x 2, float64", double(50_000, 2, 10), "arpack"),
    spectral("spectral-fashion", "20k of Fashion-MNIST", partial(images, 20_000), "lobpcg"),
    gaussian_spectral("spectral-rbf", "6k x 16", single(6000, 16, 10), 1),
    gaussian_spectral("spectral-rbf-plane", "6k x 2", single(6000, 2, 10), 30),
]
