"""Gaussian mixtures by EM. A pass costs rows x components x features, and features again for "full"."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from math import log, prod
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import DensityMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dclust.algorithms.base import Clusterer, Cost, Labeller
from dclust.algorithms.centres.assignment import centre_outputs
from dclust.algorithms.centres.coreset import Pilot, early_pilot, weighted_sample
from dclust.algorithms.centres.warm_start import Earlier
from dclust.algorithms.demand import require_memory
from dclust.algorithms.mixture.components import CovarianceType, Mixture, n_parameters, per_row
from dclust.algorithms.mixture.em import (
    RUN_RESPONSIBILITIES,
    Estimate,
    Floor,
    Run,
    em,
    maximisation,
    require_rows,
)
from dclust.algorithms.mixture.given_parts import Given, covariance_shape, given_start, stacked, unstacked
from dclust.algorithms.mixture.rounding import rounding_variances
from dclust.algorithms.mixture.start import Starter, StartMethod, largest_start, sample_size
from dclust.algorithms.mixture.warm_start import carried_over, is_clearly_better
from dclust.algorithms.parameters import ClusterCount, Count, NonNegative, Range, Seed, generator
from dclust.algorithms.preprocessing.moments import NO_WEIGHT
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.passes import Fit, reduce, together
from dclust.engine.sampling import MAX_SAMPLE_BYTES, Sample
from dclust.errors import InputError, warn
from dclust.kernels.single_use.gaussians import Gaussians


@Clusterer.register
@dataclass(repr=False, eq=False)
class GaussianMixture(DensityMixin, Labeller):
    """A mixture of Gaussians that gets close on samples and finishes on all rows.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each, one matrix for all, a variance for each feature, or one variance for each.
    tol : float, default=1e-3
        Stop once the mean log-likelihood changes by less than this.
    reg_covar : float, optional
        Added to every variance. By default it is a millionth of each feature's variance within components,
        and the variance of its rounding if its values lie on a grid.
    max_iter : int, default=100
        The most iterations over all rows.
    n_init : int, default=1
        The number of starts.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How each start is made.
    weights_init : array of shape (n_components,), optional
        The starting weights, which sum to 1.
    means_init : array of shape (n_components, n_features), optional
        The starting means.
    precisions_init : array, optional
        The starting precisions, shaped like `covariances_`. Given all three parts, no sample is drawn.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.
    warm_start : bool, default=False
        Whether a further `fit` starts from the last.
    verbose : 0
        Accepted for scikit-learn's callers. Nothing is printed.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Each component's share of the rows.
    means_ : ndarray of shape (n_components, n_features)
        The components' means.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (n_components, n_features, n_features) for "full", (n_features, n_features) for "tied",
        (n_components, n_features) for "diag" and (n_components,) for "spherical".
    rounding_ : ndarray of shape (n_features,)
        The variance of each feature's rounding that the fit allowed for, or 0.
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    n_iter_ : int
        The iterations over all rows.
    converged_ : bool
        Whether they reached `tol`.
    lower_bounds_ : list of float
        The mean log-likelihood before each of them. `lower_bound_` is the last.
    collapsed_ : ndarray of shape (n_collapsed,)
        The components with no spread of their own, about which the fit warns.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> mixture = dclust.GaussianMixture(n_components=2, random_state=0).fit(X)
    >>> mixture.weights_.round(2).tolist(), mixture.covariances_.shape
    ([0.5, 0.5], (2, 2, 2))
    """

    n_components: ClusterCount = 1
    _: KW_ONLY
    covariance_type: CovarianceType = "full"
    tol: NonNegative = 1e-3
    reg_covar: NonNegative | None = None
    max_iter: Annotated[int, Range(0)] = 100
    n_init: Count = 1
    init_params: StartMethod = "kmeans"
    weights_init: np.ndarray | None = None
    means_init: np.ndarray | None = None
    precisions_init: np.ndarray | None = None
    random_state: Seed = None
    warm_start: bool = False
    verbose: Literal[0] = 0

    arrays = frozenset({"labels", "distance", "distances", "probabilities", "log_density"})
    _earlier = None  # not a parameter: the start that `going_on_from` gives
    rounding_ = np.zeros(1)  # for a stored model that has none

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        k = self.n_components
        model_bytes = 8 * (prod(covariance_shape(self.covariance_type, k, n_features)) + 3 * k * n_features)
        scratch_bytes = 1024 * (3 * n_features + k) + 12 * min(RUN_RESPONSIBILITIES, n_rows * k)
        n_sampled = min(n_rows, largest_start(self.covariance_type, k, n_features))
        sample_bytes = min(MAX_SAMPLE_BYTES, n_sampled * (n_features * dtype.itemsize + 32))
        return Cost(3 + self.max_iter, 6 * model_bytes + scratch_bytes, 10 * model_bytes + 2 * sample_bytes)

    @property
    def pilot_passes(self) -> int:
        return 1 if self.means_init is None else 0

    def pilot(self, blocks: Blocks) -> Fit[Pilot | None]:
        size = sample_size(self.covariance_type, self.n_components, blocks)
        return early_pilot(blocks, size, generator(self.random_state))

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        require_rows(blocks.layout.n_rows, self.n_components)
        what = f"{self.n_components:,} {self.covariance_type} components of {blocks.n_features:,} features"
        simpler = "covariance_type='diag', " if self.covariance_type in ("full", "tied") else ""
        require_memory(self, blocks, what, f"Use {simpler}fewer components, or PCA first.")
        self._given(blocks.n_features)

    def _given(self, n_features: int) -> Given:
        k, kind = self.n_components, self.covariance_type
        if not (self.warm_start and hasattr(self, "means_")):
            return given_start(kind, k, n_features, self.weights_init, self.means_init, self.precisions_init)
        if (self.covariance_type_, *self.means_.shape) != (kind, k, n_features):
            raise InputError(
                "warm_start needs the n_components, covariance_type and features of the last fit."
            )
        return Given(self.weights_, self.means_, stacked(kind, self.precisions_, n_features))

    def _fit(self, blocks: Blocks) -> Fit[None]:
        run = yield from self._run(blocks)
        mixture, kind = run.estimate.mixture, self.covariance_type
        factors = mixture.factors
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariance_type_, self.covariances_ = kind, unstacked(kind, mixture.covariances)
        self.precisions_cholesky_ = unstacked(kind, factors)
        self.precisions_ = unstacked(kind, factors**2 if factors.ndim == 2 else factors @ factors.mT)
        self.rounding_ = np.zeros(blocks.n_features) + mixture.rounding
        self.n_clusters_ = len(self.means_)
        self.n_iter_, self.converged_ = len(run.lower_bounds), run.converged
        self.lower_bounds_, self.lower_bound_ = run.lower_bounds, run.lower_bound
        self.collapsed_ = np.flatnonzero(run.estimate.collapsed)
        self._warn()

    def _run(self, blocks: Blocks) -> Fit[Run]:
        k, kind, given = self.n_components, self.covariance_type, self._given(blocks.n_features)
        if all(part is not None for part in given):
            before = getattr(self, "lower_bound_", -np.inf) if self.warm_start else -np.inf
            rounding = self.rounding_ if self.warm_start and self.reg_covar is None else 0.0
            start = Estimate(Mixture(kind, **given.fields(), rounding=rounding), np.zeros(k, bool))
            floor = Floor(self.reg_covar, rounding)
            return (yield from em(blocks, start, floor, self.tol, self.max_iter, before))

        rng = generator(self.random_state)
        sample, n_rows = yield from weighted_sample(blocks, sample_size(kind, k, blocks), 1, rng)
        require_rows(n_rows, k)
        floor = Floor(self.reg_covar, rounding_variances(sample.rows) if self.reg_covar is None else 0.0)
        starter = Starter(kind, k, self.init_params, given, floor, rng)
        fresh = self._fresh_run(starter, blocks, sample, n_rows)
        if self._earlier is None or (earlier := maximisation(kind, *self._earlier, floor)) is None:
            return (yield from fresh)
        # EM alone never moves a component to a new group, but a fresh start does.
        old, new = yield from together([em(blocks, earlier, floor, self.tol, self.max_iter), fresh])
        return new if is_clearly_better(new, old, sample, n_rows) else old

    def _fresh_run(self, starter: Starter, blocks: Blocks, sample: Sample, n_rows: int) -> Fit[Run]:
        effort = self.n_init if starter.given.means is None else 1, self.tol, self.max_iter
        if len(sample) == n_rows <= 2 * starter.first_size(blocks.n_features):
            return drive(starter.best_run(starter.as_blocks(sample), sample, *effort))
        if 4 * len(sample) < starter.first_size(blocks.n_features):
            # EM would settle on the accidents of a sample this small.
            return (yield from starter.best_run(blocks, sample, *effort))
        start = starter.close_on(sample, *effort)
        return (yield from em(blocks, start, starter.floor, self.tol, self.max_iter))

    def _warn(self) -> None:
        if self.max_iter and not self.converged_:
            message = f"did not converge in max_iter={self.max_iter} iterations; raise max_iter or tol."
            warn(f"GaussianMixture {message}")
        if len(self.collapsed_):
            warn(
                f"GaussianMixture: {len(self.collapsed_)} of {self.n_clusters_} components collapsed onto "
                f"identical rows or none: {self.collapsed_[:10].tolist()}. Their spread is reg_covar alone."
            )

    def _mixture(self, rounding: np.ndarray | float = 0.0) -> Mixture:
        kind, n_features = self.covariance_type_, self.means_.shape[1]
        covariances, factors = (
            stacked(kind, part, n_features) for part in (self.covariances_, self.precisions_cholesky_)
        )
        return Mixture(kind, self.weights_, self.means_, covariances, factors, rounding)

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return {"distances": centre_outputs(self.means_, dtype)["distances"]} | self._mixture().outputs(dtype)

    def going_on_from(self, earlier: Earlier) -> Fit[Self]:
        """Return an unfitted copy that goes on from an earlier mixture, unless a fresh start is better."""
        successor, last = clone(self), earlier.clusterer
        is_free = all(part is None for part in (self.weights_init, self.means_init, self.precisions_init))
        if is_free and isinstance(last, GaussianMixture) and len(last.means_) == self.n_components:
            mixture = last._mixture(last.rounding_)
            successor._earlier = yield from carried_over(mixture, earlier.placed(), self.covariance_type)
        return successor

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the mixture, and return each row's most likely component.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        array of int32, of shape (n_rows,)
            The labels.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
        >>> np.bincount(dclust.GaussianMixture(n_components=2, random_state=0).fit_predict(X)).tolist()
        [50, 50]
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict_proba(self, X: Any) -> Any:
        """Return the probability that each row comes from each component.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of shape (n_rows, n_components)
            Each row sums to 1. It is a lazy Dask array unless the input is in memory.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
        >>> mixture = dclust.GaussianMixture(n_components=2, means_init=[[0, 0], [9, 9]]).fit(X)
        >>> mixture.predict_proba([[1, 1]]).round(3).tolist()
        [[1.0, 0.0]]
        """
        return self._apply("probabilities", X)

    def score_samples(self, X: Any) -> Any:
        """Return the logarithm of the mixture's density at each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of shape (n_rows,)
            Low values mark unusual rows. It is a lazy Dask array unless the input is in memory.

        Examples
        --------
        >>> import dclust
        >>> dclust.GaussianMixture().fit([[-1], [1]]).score_samples([[0], [3]]).round(2).tolist()
        [-0.92, -5.42]
        """
        return self._apply("log_density", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> import dclust
        >>> round(dclust.GaussianMixture().fit([[-1], [1]]).score([[0], [3]]), 2)
        -3.17
        """
        return drive(self._likelihood(self._new_blocks(X, sample_weight)))[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion of the mixture on these rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        float
            Lower is better.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
        >>> one, two = (dclust.GaussianMixture(k, random_state=0).fit(X) for k in (1, 2))
        >>> two.bic(X) < one.bic(X)
        True
        """
        return drive(self.information(self._new_blocks(X, sample_weight), "bic"))

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion of the mixture on these rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        float
            Lower is better.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
        >>> one, two = (dclust.GaussianMixture(k, random_state=0).fit(X) for k in (1, 2))
        >>> two.aic(X) < one.aic(X)
        True
        """
        return drive(self.information(self._new_blocks(X, sample_weight), "aic"))

    def information(self, blocks: Blocks, criterion: Literal["bic", "aic"] = "bic") -> Fit[float]:
        """The criterion as one pass, which the driver can share among candidates."""
        mean, n_rows = yield from self._likelihood(blocks, self.rounding_)
        price = log(n_rows) if criterion == "bic" else 2
        return -2 * mean * n_rows + price * n_parameters(self.covariance_type_, *self.means_.shape)

    def _likelihood(self, blocks: Blocks, rounding: np.ndarray | float = 0.0) -> Fit[tuple[float, float]]:
        """The mean, and the number of rows. Weights are repeats, unless they average less than one."""
        mixture = self._mixture(rounding)
        model = mixture.packed(mixture.arithmetic(blocks.dtype))
        total, weight, n_rows = yield from reduce(blocks, partial(_log_likelihood, mixture, model))
        if not weight:
            raise InputError(NO_WEIGHT)
        return total / weight, max(weight, n_rows)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw random rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        rows : ndarray of shape (n_samples, n_features)
            The rows, grouped by component.
        components : ndarray of shape (n_samples,)
            The component of each.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
        >>> rows, components = dclust.GaussianMixture(n_components=2, random_state=0).fit(X).sample(5)
        >>> rows.shape, components.shape
        ((5, 2), (5,))
        """
        check_is_fitted(self)
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise InputError(f"n_samples must be an integer of at least 1; got {n_samples!r}.")
        mixture, rng = self._mixture(), check_random_state(self.random_state)
        sizes = rng.multinomial(n_samples, mixture.weights / mixture.weights.sum())
        rows = rng.standard_normal((n_samples, mixture.means.shape[1]))
        for component, group in enumerate(np.split(rows, sizes.cumsum()[:-1])):
            factor = mixture.factors[min(component, len(mixture.factors) - 1)]
            spread = group / factor if factor.ndim == 1 else np.linalg.solve(factor.T, group.T).T
            group[:] = mixture.means[component] + spread
        return rows, np.repeat(np.arange(len(sizes)), sizes)


def _log_likelihood(mixture: Mixture, model: Gaussians, block: Block) -> tuple[float, float, int]:
    logs = per_row("log_density", mixture, model, block.rows)
    weights = block.weights_or_ones()
    return float((logs * weights).sum()), float(weights.sum()), int(np.count_nonzero(weights))
