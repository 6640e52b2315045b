"""Principal component analysis, from the covariance: one pass of rows x features ** 2 operations."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from dclust.algorithms.affine import Affine
from dclust.algorithms.base import Cost
from dclust.algorithms.moments import Moments, Wanted
from dclust.algorithms.parameters import Count, Seed, Share
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
from dclust.kernels.affine import Projection, project, projection


@dataclass(repr=False, eq=False)
class PCA(Affine):
    """Project rows onto the directions in which they vary most.

    Parameters
    ----------
    n_components : a count; a share of the variance to exceed, such as 0.9; or None for all.
    whiten : give each output variance 1. Components below the numerical rank then give 0.

    Attributes
    ----------
    components_ : (components, features), orthonormal, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : (components,)
    mean_ : (features,)
    noise_variance_ : the mean variance along the directions left out.
    n_components_, n_samples_ : counts.
    """

    wanted: ClassVar[Wanted] = Wanted(covariance=True)

    n_components: Count | Share | None = None
    _: KW_ONLY
    copy: Literal[True] = True
    whiten: bool = False
    svd_solver: Literal["auto", "covariance_eigh"] = "auto"
    random_state: Seed = None

    @property
    def _count(self) -> int | None:
        """The number of components, where the parameters give it."""
        return None if self.n_components is None or self.n_components < 1 else int(self.n_components)

    def n_features_out(self, n_features: int) -> int:
        return getattr(self, "n_components_", self._count or n_features)

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        matrix = 8 * n_features**2
        return Cost(passes=1, task_bytes=6 * matrix, driver_bytes=5 * matrix)

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        self._check_size(blocks.layout.n_rows, blocks.n_features)

    def _check_size(self, n_rows: int, n_features: int) -> None:
        if n_rows < 2:
            raise InputError(f"PCA needs at least 2 rows; got n_samples={n_rows}.")
        if (self._count or 0) > min(n_rows, n_features):
            raise InputError(
                f"PCA: n_components={self.n_components} must be at most the number of rows "
                f"(n_samples={n_rows}) and of features (n_features={n_features})."
            )

    def _fit_moments(self, moments: Moments, dtype: np.dtype) -> None:
        n_rows, n_features = max(moments.count, int(moments.weight)), len(moments.mean)
        self._check_size(n_rows, n_features)
        squares, axes = np.linalg.eigh(moments.scatter)
        n_possible = min(n_rows, n_features)
        self._keep_leading(moments, squares[::-1][:n_possible], axes.T[::-1][:n_possible], n_possible, dtype)

    def _keep_leading(
        self, moments: Moments, squares: np.ndarray, axes: np.ndarray, n_possible: int, dtype: np.dtype
    ) -> None:
        """`squares` are the sums of squared deviations along the `axes`, in falling order."""
        real = squares > _rounding_noise(moments, squares[0], axes, dtype)
        squares, axes = np.r_[squares[real], np.zeros((~real).sum())], axes[real]
        total = moments.variance.sum() * moments.weight
        shares = squares / (total or 1)
        if self.n_components is None or self._count:
            count = self._count or len(squares)
        else:
            count = max(
                1, min(len(axes), int(np.searchsorted(shares.cumsum(), self.n_components, "right")) + 1)
            )

        # Bessel's correction, which takes weights for repeats unless they average less than one.
        freedom = moments.weight - min(1, moments.weight / max(2, moments.count))
        left_out = max(0, total - squares[:count].sum()) if count < min(len(axes) + 1, n_possible) else 0
        axes = _completed(axes[:count], count)
        self.components_ = axes * np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])[:, None]
        self.explained_variance_ = squares[:count] / freedom
        self.explained_variance_ratio_ = shares[:count]
        self.singular_values_ = np.sqrt(squares[:count])
        self.noise_variance_ = float(left_out / freedom / max(1, n_possible - count))
        self.mean_, self.n_components_, self.n_samples_ = moments.mean, count, moments.count

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        matrix = self.components_.T
        if self.whiten:
            matrix = matrix / np.sqrt(
                np.where(self.explained_variance_ > 0, self.explained_variance_, np.inf)
            )
        onto = projection(self.mean_, matrix, 0.0, dtype)
        return {"embedding": Output(partial(_projected, onto), dtype, self.n_components_)}

    def _inverse(self, dtype: np.dtype) -> Output:
        matrix = self.components_ * (np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1)
        onto = projection(np.zeros(len(matrix)), matrix, self.mean_, dtype)
        return Output(partial(_projected, onto), dtype, self.n_features_in_)


def _projected(onto: Projection, block: Block) -> np.ndarray:
    return project(block.rows, onto)


def _rounding_noise(moments: Moments, largest: float, axes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The sum of squares that rounding alone could give each axis: of the products, the rows and the solver.

    The first two are reckoned feature by feature, so that a feature in small units is not taken for noise.
    """
    of_products = 8 * moments.epsilon * moments.variance
    of_rows = float(np.finfo(dtype).eps) ** 2 * (moments.mean**2 + moments.variance) * (moments.variance > 0)
    return moments.weight * (axes**2 @ (of_products + of_rows)) + 16 * np.finfo(float).eps * largest


def _completed(axes: np.ndarray, count: int) -> np.ndarray:
    """Add orthonormal axes that depend only on the span of those given, where a solver's follow the noise."""
    if len(axes) == count:
        return axes
    extra = np.random.default_rng(0).standard_normal((count - len(axes), axes.shape[1]))
    for _ in range(2):
        extra -= extra @ axes.T @ axes
    return np.vstack([axes, np.linalg.qr(extra.T)[0].T])
