"""A mixture's parts in scikit-learn's shapes, as the user gives and gets them."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dclust.algorithms.mixture.components import CovarianceType, inverse_triangles
from dclust.algorithms.parameters import given_array
from dclust.errors import InputError


class Given(NamedTuple):
    """The parts of a start that the user chose, shaped as a `Mixture` has them."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    precisions: np.ndarray | None = None

    def fields(self) -> dict[str, Any]:
        """Return the fields of a `Mixture` that these parts decide."""
        plain = {"weights": self.weights, "means": self.means}
        found = {name: part for name, part in plain.items() if part is not None}
        return found if self.precisions is None else found | _from_precisions(self.precisions)


def covariance_shape(kind: CovarianceType, k: int, d: int) -> tuple[int, ...]:
    """Return scikit-learn's shape of the covariances, for k components and d features."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]


def stacked(kind: CovarianceType, covariances: np.ndarray, n_features: int) -> np.ndarray:
    """Convert covariances from scikit-learn's shape to that of a `Mixture`."""
    if kind == "spherical":
        return np.repeat(covariances[:, None], n_features, axis=1)
    return covariances[None] if kind == "tied" else covariances


def unstacked(kind: CovarianceType, covariances: np.ndarray) -> np.ndarray:
    return (
        covariances[:, 0].copy() if kind == "spherical" else covariances[0] if kind == "tied" else covariances
    )


def given_start(kind: CovarianceType, k: int, d: int, weights: Any, means: Any, precisions: Any) -> Given:
    if weights is not None:
        weights = given_array("weights_init", weights, (k,), "(n_components,)")
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
            raise InputError(
                f"weights_init must sum to 1 and not be negative; its sum is {weights.sum():.6g}."
            )
    if means is not None:
        means = given_array("means_init", means, (k, d), "(n_components, features)")
    if precisions is not None:
        shape, meaning = covariance_shape(kind, k, d), f"that of {kind} covariances"
        precisions = stacked(kind, given_array("precisions_init", precisions, shape, meaning), d)
    return Given(weights, means, precisions)


def _from_precisions(precisions: np.ndarray) -> dict[str, np.ndarray]:
    if precisions.ndim == 2 and precisions.min() > 0:
        return {"covariances": 1 / precisions, "factors": np.sqrt(precisions)}
    if precisions.ndim == 3 and (np.abs(precisions - precisions.mT).max() <= 1e-4 * precisions.max()):
        with suppress(np.linalg.LinAlgError):
            # With the features in reverse order, Cholesky's lower triangle is the upper one that is wanted.
            factors = np.linalg.cholesky(precisions[:, ::-1, ::-1])[:, ::-1, ::-1].copy()
            roots = inverse_triangles(factors)
            return {"covariances": roots.mT @ roots, "factors": factors}
    raise InputError("precisions_init must be positive, or symmetric and positive definite for matrices.")
