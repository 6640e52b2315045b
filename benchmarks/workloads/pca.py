"""PCA. Every entrant is scored by the share of the variance that its axes capture."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.data import fashion_mnist, synthetic
from benchmarks.workload import Workload, call


def fitted_axes(target: str, n_components: int, rows: np.ndarray, **parameters: object) -> np.ndarray:
    return call(target, n_components, **parameters).fit(rows).components_


def captured(rows: np.ndarray, axes: np.ndarray) -> float:
    mean, along, total = rows.mean(axis=0, dtype=np.float64), 0.0, 0.0
    for piece in np.array_split(rows, min(len(rows), 200)):
        centred = piece - mean
        along += ((centred @ axes.T.astype(np.float64)) ** 2).sum()
        total += (centred**2).sum()
    return along / total


def wide(scale: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((500, 40), np.float32) / np.arange(1, 41, dtype=np.float32)
    shape = (500, int(100_000 * scale))
    return signal @ rng.standard_normal((40, shape[1]), np.float32) + rng.standard_normal(shape, np.float32)


def workload(
    name: str,
    title: str,
    make: Callable,
    k: int,
    required: float | None = None,
    solver: str = "covariance_eigh",
) -> Workload:
    entrants = {
        "dclust": partial(fitted_axes, "dclust:PCA", k),
        "scikit-learn": partial(
            fitted_axes, "sklearn.decomposition:PCA", k, svd_solver=solver, random_state=0
        ),
    }
    return Workload(
        f"pca-{name}", f"PCA, {title}, {k} components", make, entrants, captured, "variance", required
    )


WORKLOADS = [
    workload("16", "10M x 16", synthetic(10_000_000, 16), 8, 2),
    workload("256", "1M x 256", synthetic(1_000_000, 256), 32, 1.5),
    workload("float64", "2M x 64 float64", synthetic(2_000_000, 64, dtype="float64"), 16),
    workload("fashion", "Fashion-MNIST", fashion_mnist(), 50),
    workload("wide", "500 x 100k", wide, 10, solver="auto"),
]
