"""Gaussian mixtures. Every entrant is scored by the mean log-likelihood of its parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import fashion_mnist, synthetic
from benchmarks.workload import Workload, call

CLASSES = {
    "dclust": "dclust:GaussianMixture",
    "scikit-learn": "sklearn.mixture:GaussianMixture",
    "gmmx": "gmmx:GaussianMixtureSKLearn",
}


def ten_iterations(kind: str, k: int, rows: np.ndarray) -> dict[str, Any]:
    """The same start for all: some rows as means, with the variance of the first thousand."""
    variance = rows[:1000].var(axis=0).mean()
    precision = np.eye(rows.shape[1]) if kind == "full" else np.ones(rows.shape[1])
    return {
        "weights_init": np.full(k, 1 / k, rows.dtype),
        "means_init": rows[:k].copy(),
        "precisions_init": np.array([precision / variance] * k, rows.dtype),
        "reg_covar": float(1e-4 * variance),
        "max_iter": 10,
        "tol": 0,
    }


def by_default(kind: str, k: int, rows: np.ndarray) -> dict[str, Any]:
    return {"random_state": 0}


def fit(library: str, options: Callable, kind: str, k: int, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    model = call(CLASSES[library], k, covariance_type=kind, **options(kind, k, rows))
    model.fit(rows)
    return tuple(np.asarray(part, np.float64) for part in (model.weights_, model.means_, model.covariances_))


def log_likelihood(rows: np.ndarray, parameters: tuple[np.ndarray, ...]) -> float:
    from scipy.stats import multivariate_normal

    total = np.full(len(rows), -np.inf)
    for weight, mean, covariance in zip(*parameters, strict=True):
        total = np.logaddexp(total, np.log(weight) + multivariate_normal(mean, covariance).logpdf(rows))
    return total.mean()


def workload(
    name: str,
    title: str,
    make: Callable,
    kind: str,
    k: int,
    required: float | None = None,
    default: bool = False,
) -> Workload:
    options = by_default if default else ten_iterations
    # JAX works in float32 unless it is configured otherwise.
    libraries = [library for library in CLASSES if library != "gmmx" or "float64" not in name]
    return Workload(
        f"gmm-{name}",
        f"Mixture, {kind}, {'default fit' if default else '10 iterations'}, {title}, k={k}",
        make,
        {library: partial(fit, library, options, kind, k) for library in libraries},
        log_likelihood,
        "log-likelihood",
        required,
    )


MAIN = synthetic(500_000, 16, 16)
WORKLOADS = [
    workload("full", "500k x 16", MAIN, "full", 16, 8),
    workload("diag", "500k x 16", MAIN, "diag", 16, 4),
    workload("default", "500k x 16", MAIN, "full", 16, default=True),
    workload("float64", "100k x 64 float64", synthetic(100_000, 64, 8, "float64"), "full", 8),
    workload("fashion", "Fashion-MNIST", fashion_mnist(), "diag", 10),
]
