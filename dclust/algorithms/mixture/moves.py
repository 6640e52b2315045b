"""Splitting and merging a mixture's components. Both work in whitened space, so units play no part."""

from functools import cache

import numpy as np
from scipy.special import entr, ndtri

from dclust.algorithms.mixture.components import Mixture, inverse_triangles, whitening_factors
from dclust.algorithms.mixture.em import Estimate

_MEMBERS = 512
_MAX_AXES = 16
_PURSUED_DIRECTIONS = 4
_PURSUIT_STEPS = 5
# The shares of a component's members that a cut may leave on its lower side, in 64ths.
_CUTS = np.array([1, 2, *range(4, 61, 4), 62, 63]) / 64
# Each side of a cut counts as having this share of the whole variance at least, so that ties gain little.
_LEAST_VARIANCE = 0.01
_PARTNERS = 4


def members(
    labels: np.ndarray, weights: np.ndarray, n_components: int, rng: np.random.Generator
) -> np.ndarray:
    """As many row numbers for every component, drawn from its own rows in proportion to their weights."""
    size = min(_MEMBERS, 64 * (1 + len(labels) // (32 * n_components)))
    order = labels.argsort(kind="stable")
    totals = np.bincount(labels, weights, n_components)
    marks = totals.cumsum()[:, None] - totals[:, None] * (np.arange(size) + rng.random()) / size
    return order[np.minimum(weights[order].cumsum().searchsorted(marks), len(order) - 1)]


def split(
    mixture: Mixture, rows: np.ndarray, favour: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Estimate | None, np.ndarray]:
    """Cut in two each of the `count` components that are least like one Gaussian, and tell which they were.

    The new halves come last. `rows` are (components, members, features), and `favour` multiplies
    each component's claim.
    """
    deviations = rows - mixture.means[:, None]
    if np.any(mixture.rounding):
        deviations += np.sqrt(12 * mixture.rounding) * (rng.random(rows.shape[1:]) - 0.5)
    covariances, factors = _each(mixture, mixture.covariances), _each(mixture, mixture.factors)
    is_matrix = factors.ndim == 3
    white = deviations @ factors if is_matrix else deviations * factors[:, None]
    # Row i of a component's root is what a unit step along white axis i is in the features.
    roots = _each(mixture, inverse_triangles(mixture.factors)) if is_matrix else 1 / factors
    directions = _directions(white, roots, rng)
    gains, means, variances = _cuts(np.sort(directions @ white.mT, axis=-1))
    gains = (gains - _gaussian_gains(rows.shape[1])).reshape(len(rows), -1)
    chosen = np.argsort(-np.maximum(gains.max(axis=1), 1e-3) * mixture.weights * favour, kind="stable")[
        :count
    ]
    direction, cut = np.divmod(gains[chosen].argmax(axis=1), len(_CUTS))
    along = directions[chosen, direction]
    steps = (along[:, None] @ roots[chosen])[:, 0] if is_matrix else along * roots[chosen]

    parents = np.r_[np.arange(len(rows)), chosen]
    weights, centres, covariances = mixture.weights[parents], mixture.means[parents], covariances[parents]
    for side, half in enumerate([chosen, np.arange(len(rows), len(parents))]):
        weights[half] *= (_CUTS[cut], 1 - _CUTS[cut])[side]
        centres[half] += means[side, chosen, direction, cut, None] * steps
        change = _squares(steps, is_matrix)
        covariances[half] += _times(variances[side, chosen, direction, cut] - 1, change)
    return _estimate(mixture, weights, centres, covariances), chosen


def _directions(white: np.ndarray, roots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors in each component's white space, along which it may hold two groups.

    They are some features, the longest axis once features are standardized, and the ends of a pursuit of
    what is not Gaussian (Hyvärinen's fixed-point iteration, 1999).
    """
    k, size, d = white.shape
    features = rng.permutation(d)[:_MAX_AXES]
    longest = rng.standard_normal((k, 1, d))
    if roots.ndim == 3:
        axes = _unit(roots.mT)
        spread, features = axes, axes[:, features]
    else:
        spread, features = white, np.broadcast_to(features[:, None] == np.arange(d), (k, len(features), d))
    pursued = _unit(rng.standard_normal((k, _PURSUED_DIRECTIONS, d)))
    widest = longest
    for _ in range(_PURSUIT_STEPS):
        longest = _unit(longest @ spread.mT @ spread)
        widest = _unit(widest @ white.mT @ white)
        places = pursued @ white.mT
        bent = np.tanh(places)
        # Without its linear part, the step is not thrown by members that are only roughly white.
        slope = np.vecdot(bent, places)[..., None] / (np.vecdot(places, places)[..., None] + 1e-300)
        drift = slope - 1 + np.vecdot(bent, bent)[..., None] / size
        pursued = _unit((bent - slope * places) @ white / size + drift * pursued)
    return np.concatenate([features, longest, widest, pursued], axis=1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-300)


def _cuts(places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each cut of sorted values: its gain in log-density, and the mean and variance of each side."""
    size = places.shape[-1]
    sums = np.add.reduceat([places, places**2], np.r_[0, (_CUTS * size).astype(int)], axis=-1).cumsum(axis=-1)
    below, whole = sums[..., :-1] / size, sums[..., -1:] / size
    means, squares = np.stack([below / _CUTS, (whole - below) / (1 - _CUTS)], axis=1)
    variance = np.maximum(whole[1] - whole[0] ** 2, _LEAST_VARIANCE)
    variances = np.maximum(squares - means**2, 0) + _LEAST_VARIANCE * variance
    logs = np.log(variances / variance)
    gains = -(_CUTS * logs[0] + (1 - _CUTS) * logs[1]) / 2
    return np.where(variance > _LEAST_VARIANCE, gains, 0), means, variances


@cache
def _gaussian_gains(size: int) -> np.ndarray:
    return _cuts(ndtri((np.arange(size) + 0.5) / size))[0]


def merged(mixture: Mixture, count: int, apart: tuple[int, int] | None) -> Estimate | None:
    """Join `count` pairs of components, those that lose least by it. `apart` is a pair that is spared."""
    weights, means = np.maximum(mixture.weights, 1e-300), mixture.means.copy()
    covariances = _each(mixture, mixture.covariances).copy()
    pairs = _neighbours(mixture, max(_PARTNERS, 2 * count if len(means) < 4 * count else 0))
    shares = weights[pairs] / (totals := weights[pairs].sum(axis=0))
    gaps = _squares(means[pairs[0]] - means[pairs[1]], covariances.ndim == 3)
    pooled = _times(shares, covariances[pairs]).sum(axis=0)
    joint = pooled + _times(shares.prod(axis=0), gaps)

    # Two groups that lie apart lose by the wider covariance and gain the entropy of the choice between them.
    # That gain fades as they overlap, here by Bhattacharyya's coefficient.
    own, even = _log_volumes(covariances)[pairs], covariances[pairs].mean(axis=0)
    volume = _log_volumes(even)
    distance = (
        np.expm1(np.minimum(2 * (_log_volumes(even + gaps) - volume), 50)) / 8 + volume - own.mean(axis=0)
    )
    widening = _log_volumes(joint) - (shares * own).sum(axis=0)
    losses = totals * (widening + entr(shares).sum(axis=0) * np.expm1(-1.3 * distance))
    if apart is not None:
        losses[(pairs[0] == apart[0]) & (pairs[1] == apart[1])] = np.inf

    is_free, is_kept = np.ones((2, len(means)), bool)
    for pair in np.argsort(losses, kind="stable"):
        first, second = both = pairs[:, pair]
        if is_free[both].all():
            weights[first], covariances[first] = totals[pair], joint[pair]
            means[first] = shares[:, pair] @ means[both]
            is_free[both] = is_kept[second] = False
            if (~is_kept).sum() == count:
                return _estimate(mixture, weights[is_kept], means[is_kept], covariances[is_kept])
    return None


def _neighbours(mixture: Mixture, n_partners: int) -> np.ndarray:
    """Pairs, as (2, pairs) with the lower number first: each component and those nearest in its own space."""
    whiten = np.matmul if mixture.factors.ndim == 3 else np.multiply
    spaces = zip(mixture.means, _each(mixture, mixture.factors), strict=True)
    distances = np.array(
        [np.square(whiten(mixture.means - mean, factor)).sum(axis=1) for mean, factor in spaces]
    )
    is_near = np.zeros(distances.shape, bool)
    np.put_along_axis(is_near, distances.argsort(axis=1, kind="stable")[:, : n_partners + 1], True, axis=1)
    return np.array(np.nonzero(np.triu(is_near | is_near.T, 1)))


def _log_volumes(covariances: np.ndarray) -> np.ndarray:
    return (
        np.linalg.slogdet(covariances)[1] if covariances.ndim == 3 else np.log(covariances).sum(axis=1)
    ) / 2


def _each(mixture: Mixture, stack: np.ndarray) -> np.ndarray:
    """A tied stack, repeated for every component."""
    return np.broadcast_to(stack, (len(mixture.means), *stack.shape[1:]))


def _squares(vectors: np.ndarray, as_matrices: bool) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :] if as_matrices else vectors**2


def _times(numbers: np.ndarray, stack: np.ndarray) -> np.ndarray:
    return (numbers.T * stack.T).T


def _estimate(
    like: Mixture, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> Estimate | None:
    """The mixture of the same kind that is nearest to these components, or None if it has no density."""
    if like.kind == "tied":
        covariances = _times(weights, covariances).sum(axis=0, keepdims=True)
    elif like.kind == "spherical":
        covariances[:] = covariances.mean(axis=1, keepdims=True)
    if (factors := whitening_factors(covariances)) is None:
        return None
    mixture = Mixture(like.kind, weights, means, covariances, factors, like.rounding)
    return Estimate(mixture, np.zeros(len(means), bool))
