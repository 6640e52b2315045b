"""Principal component analysis. The covariance takes one pass of rows x features ** 2 operations."""

from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.demand import require_memory
from dclust.algorithms.parameters import Count, Range, Seed, Share, generator
from dclust.algorithms.pca.solvers import Spectrum, by_gram, by_krylov, leading
from dclust.algorithms.preprocessing.affine import Affine, Scaler, fit_scalers, wanted_by
from dclust.algorithms.preprocessing.moments import Moments, block_moments, checked, measure
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, run_whole
from dclust.errors import InputError
from dclust.kernels.rows.affine import Projection, project, projection

_SMALL_COVARIANCE = 256
_LARGE_COVARIANCE = 4096
_LARGE_INPUT = 2**28
_QUICK_WORK = 5e9
_AUTO_POWER = 5


@dataclass(repr=False, eq=False)
class PCA(Affine):
    """Project rows onto the directions in which they vary most.

    Parameters
    ----------
    n_components : int or float, optional
        A count, or a share of the variance to exceed, such as 0.9. By default all are kept.
    copy : True
        Accepted for scikit-learn's callers. The input is never changed.
    whiten : bool, default=False
        Give each output variance 1. Components below the numerical rank then give 0.
    svd_solver : {"auto", "covariance_eigh", "full", "randomized"}, default="auto"
        "covariance_eigh" is exact. So is "full", which takes the Gram matrix of wide input instead.
        "randomized" needs a count of components. "auto" takes it where the others would be much slower.
    iterated_power : int or "auto", default="auto"
        The passes of "randomized" after its first two. "auto" is 5.
    n_oversamples : int, default=10
        The vectors that "randomized" uses beyond `n_components`.
    random_state : int, RandomState or None, default=None
        The seed of "randomized".

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Orthonormal directions, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (n_components_,)
        The variance along each, its share of the total, and the root of the sum of squares.
    spectrum_ : ndarray of shape (n_found,)
        `explained_variance_ratio_`, continued past the cut where the solver went further.
    mean_ : ndarray of shape (n_features,)
        The mean row.
    noise_variance_ : float
        The mean variance along the directions left out.
    n_components_, n_samples_ : int
        The numbers of components and of rows.

    Examples
    --------
    >>> import dclust
    >>> pca = dclust.PCA(n_components=1).fit([[0, 0], [3, 4], [6, 8]])
    >>> pca.components_, pca.transform([[6, 8]])
    (array([[0.6, 0.8]]), array([[5.]]))
    """

    n_components: Count | Share | None = None
    _: KW_ONLY
    copy: Literal[True] = True
    whiten: bool = False
    svd_solver: Literal["auto", "covariance_eigh", "full", "randomized"] = "auto"
    iterated_power: Literal["auto"] | Annotated[int, Range(0)] = "auto"
    n_oversamples: Count = 10
    random_state: Seed = None

    @property
    def _count(self) -> int | None:
        """The number of components, where the parameters give it."""
        return None if self.n_components is None or self.n_components < 1 else int(self.n_components)

    def n_features_out(self, n_features: int) -> int:
        return getattr(self, "n_components_", self._count or n_features)

    def _solver(self, n_rows: int, n_features: int) -> Literal["covariance", "gram", "krylov"]:
        if self.svd_solver == "covariance_eigh":
            return "covariance"
        if self.svd_solver == "randomized" or (
            self.svd_solver == "auto" and self._approximates(n_rows, n_features)
        ):
            return "krylov"
        return "covariance" if n_features <= max(n_rows, _SMALL_COVARIANCE) else "gram"

    def _approximates(self, n_rows: int, n_features: int) -> bool:
        """Whether several cheap passes are worth more than one exact pass."""
        side, n_values, n_vectors = min(n_rows, n_features), n_rows * n_features, self._krylov_size()[1]
        if not self._count or side < 2 * n_vectors:
            return False
        if n_values > _LARGE_INPUT:  # dear to read again, but too large to gather
            return n_features > min(n_rows, _LARGE_COVARIANCE)
        # Multiply-adds, with those of the decompositions weighted by how much slower they run.
        exact = n_values * side / 2 + 7 * side**3
        return exact > max(_QUICK_WORK, 4 * n_values * n_vectors + 20 * n_features * n_vectors**2)

    def _krylov_size(self) -> tuple[int, int]:
        """The passes, and the vectors that they make in all."""
        n_passes = 1 + (_AUTO_POWER if self.iterated_power == "auto" else self.iterated_power)
        return n_passes, n_passes * ((self._count or 0) + self.n_oversamples)

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        axes = 8 * n_features * (self._count or min(n_rows, n_features))
        solver = self._solver(n_rows, n_features)
        if solver == "covariance":
            return Cost(1, task_bytes=32 * n_features**2, driver_bytes=32 * n_features**2)
        if solver == "gram":
            held = 2 * n_rows * n_features * dtype.itemsize
            return Cost(1, driver_bytes=2 * axes, whole_bytes=held + 80 * n_rows**2 + 2 * axes)
        n_passes, n_vectors = self._krylov_size()
        basis = 8 * n_features * n_vectors
        return Cost(1 + n_passes, task_bytes=5 * basis // n_passes, driver_bytes=3 * basis + 2 * axes)

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        n_rows, n_features = blocks.layout.n_rows, blocks.n_features
        self._check_size(n_rows, n_features)
        if self.svd_solver == "randomized" and not self._count:
            raise InputError(
                f"PCA: svd_solver='randomized' needs a count as n_components; got {self.n_components}."
            )
        remedy = "Give a small count as n_components, with svd_solver='randomized'."
        require_memory(self, blocks, f"{n_rows:,} rows of {n_features:,} features", remedy)

    def _check_size(self, n_rows: int, n_features: int) -> None:
        if n_rows < 2:
            raise InputError(f"PCA needs at least 2 rows; got n_samples={n_rows}.")
        if (self._count or 0) > min(n_rows, n_features):
            raise InputError(
                f"PCA: n_components={self.n_components} must be at most the number of rows "
                f"(n_samples={n_rows}) and of features (n_features={n_features})."
            )

    def _fit_after(self, scalers: Sequence[Scaler], blocks: Blocks) -> Fit[None]:
        shape = blocks.layout.n_rows, blocks.n_features
        solver = self._solver(*shape)
        if solver == "gram":
            solve = partial(_solve_whole, list(scalers), self._count)
            raw, spectrum = yield from run_whole(blocks, solve, self.cost(*shape, blocks.dtype).whole_bytes)
        else:
            raw = yield from measure(blocks, wanted_by(scalers)._replace(covariance=solver == "covariance"))
        moments, factor = fit_scalers(scalers, raw)
        n_rows = max(moments.count, int(moments.weight)) if solver == "covariance" else moments.count
        self._check_size(n_rows, blocks.n_features)
        if solver == "covariance":
            spectrum = leading(moments.scatter, self._count)
        elif solver == "krylov" and (count := self._count):
            start = generator(self.random_state).standard_normal((count + self.n_oversamples, len(factor)))
            spectrum = yield from by_krylov(blocks, raw, factor, count, start, self._krylov_size()[0])
        real = spectrum.squares > spectrum.axes**2 @ (_rounding_noise(raw, blocks.dtype) * factor**2)
        self._record(moments, spectrum.squares[real], spectrum.axes[real], min(n_rows, blocks.n_features))

    def _record(self, moments: Moments, squares: np.ndarray, axes: np.ndarray, n_possible: int) -> None:
        squares = np.r_[squares, np.zeros(n_possible)][:n_possible]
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
        self.spectrum_ = shares[: max(count, len(axes))]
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
        return {"embedding": Output.written(partial(_projected, onto), dtype, self.n_components_)}

    def _inverse(self, dtype: np.dtype) -> Output:
        matrix = self.components_ * (np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1)
        onto = projection(np.zeros(len(matrix)), matrix, self.mean_, dtype)
        return Output.written(partial(_projected, onto), dtype, self.n_features_in_)


def _projected(onto: Projection, block: Block, out: np.ndarray) -> None:
    project(block.rows, onto, out)


def _solve_whole(scalers: Sequence[Scaler], count: int | None, block: Block) -> tuple[Moments, Spectrum]:
    block = block.weighty()
    moments = checked(block_moments(block, wanted_by(scalers)))
    return moments, by_gram(block, moments, fit_scalers(list(map(copy, scalers)), moments)[1], count)


def _rounding_noise(moments: Moments, dtype: np.dtype) -> np.ndarray:
    """The sum of squares that rounding alone, of the rows and of their products, could give each feature.

    It is reckoned feature by feature, so that one in small units is not taken for noise.
    """
    of_type = float(np.finfo(dtype).eps) ** 2 * (moments.mean**2 + moments.variance)
    of_rows = np.maximum(of_type, moments.rounding**2) * (moments.variance > 0)
    return moments.weight * (8 * moments.epsilon * moments.variance + of_rows)


def _completed(axes: np.ndarray, count: int) -> np.ndarray:
    """Add orthonormal axes that depend only on the span of those given, where a solver's follow the noise."""
    if len(axes) == count:
        return axes
    extra = np.random.default_rng(0).standard_normal((count - len(axes), axes.shape[1]))
    for _ in range(2):
        extra -= extra @ axes.T @ axes
    return np.vstack([axes, np.linalg.qr(extra.T)[0].T])
