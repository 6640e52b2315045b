"""The mathematics of affinity propagation: Frey and Dueck, "Clustering by passing messages between data
points" (2007). An iteration is one sweep over three square matrices, on this process's threads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dclust.engine.context import current, local_threads
from dclust.engine.threads import on_threads
from dclust.kernels.simd.vectors import n_lanes, padded
from dclust.kernels.single_use.affinity_propagation import STRIP, break_ties, sweep
from dclust.metrics.labels import rows_by_code

# With fewer rows, handing a sweep to threads takes longer than the sweep.
_THREADED_ROWS = 800


class Election(NamedTuple):
    exemplars: np.ndarray  # row numbers, ascending
    n_iter: int
    converged: bool


def new_similarities(n_rows: int, dtype: np.dtype) -> np.ndarray:
    """Room for a square matrix, in the first columns, with the padding that the sweep needs."""
    matrix = np.empty((n_rows, padded(n_rows, n_lanes(dtype))), dtype)
    matrix[:, n_rows:] = -np.inf
    return matrix


def _on_ranges(function: Callable[[int, int], None], n_rows: int) -> None:
    """Call `function(first, last)` on ranges of whole strips, one range per thread."""
    n_threads = local_threads() if n_rows >= _THREADED_ROWS else 1
    step = -(-n_rows // (n_threads * STRIP)) * STRIP
    on_threads(lambda first: function(first, min(first + step, n_rows)), range(0, n_rows, step))


def elect(
    similarities: np.ndarray,
    preferences: np.ndarray,
    damping: float,
    max_iter: int,
    convergence_iter: int,
    seed: int,
) -> Election:
    """Pass messages until the same rows have been exemplars for `convergence_iter` iterations.

    Typical similarities are of the order of 1. They are changed: ties are broken, and the diagonal is lost.
    """
    n_rows, dtype = len(similarities), similarities.dtype
    if _all_alike(similarities, preferences):
        apart = n_rows > 1 and preferences[0] > similarities[0, 1]
        return Election(np.arange(n_rows if apart else 1), 0, True)

    np.fill_diagonal(similarities, 0)
    noise = 4 * float(np.finfo(dtype).eps)
    floor = min(1.0, float(np.abs(preferences).max())) or 1.0
    _on_ranges(lambda first, last: break_ties(similarities, first, last, seed, noise, floor), n_rows)
    np.fill_diagonal(similarities, -np.inf)

    responsibilities, availabilities = (np.zeros(similarities.shape, dtype) for _ in range(2))
    own_responsibility, own_availability = np.zeros((2, n_rows))
    evidence = np.zeros(similarities.shape[1], dtype)
    support = np.empty((-(-n_rows // STRIP), len(evidence)), dtype)
    own_offer, best_offer = np.empty((2, n_rows), dtype)

    def update(first: int, last: int) -> None:
        matrices = similarities, responsibilities, availabilities
        sweep(*matrices, evidence, own_offer, damping, first, last, support, best_offer)

    chosen, n_steady = np.zeros(n_rows, bool), 0
    for n_iter in range(1, max_iter + 1):
        current().observer.check()
        own_offer[:] = own_availability + preferences
        support[:] = 0
        _on_ranges(update, n_rows)
        supported = support.sum(axis=0, dtype=np.float64)[:n_rows]
        own_responsibility += (1 - damping) * (preferences - best_offer - own_responsibility)
        own_availability += (1 - damping) * (supported - own_availability)
        evidence[:n_rows] = own_responsibility + supported

        before, chosen = chosen, own_responsibility + own_availability > 0
        n_steady = n_steady + 1 if (chosen == before).all() else 1
        if n_iter > convergence_iter and n_steady >= convergence_iter and chosen.any():
            return Election(np.flatnonzero(chosen), n_iter, True)
    return Election(np.flatnonzero(chosen), max_iter, False)


def _all_alike(similarities: np.ndarray, preferences: np.ndarray) -> bool:
    """Whether no row has a better claim than another, so that messages could settle nothing."""
    n_rows = len(similarities)
    if n_rows == 1:
        return True
    np.fill_diagonal(similarities, similarities[0, 1])
    return not np.ptp(preferences) and all((row[:n_rows] == similarities[0, 1]).all() for row in similarities)


def refined(similarities: np.ndarray, preferences: np.ndarray, exemplars: np.ndarray) -> np.ndarray:
    """Replace each exemplar by the member of its cluster that serves the cluster best."""
    np.fill_diagonal(similarities, preferences)
    clusters = rows_by_code(most_similar(similarities, exemplars))
    totals = (similarities[members[:, None], members].sum(axis=0, dtype=np.float64) for members in clusters)
    return np.sort([members[total.argmax()] for members, total in zip(clusters, totals, strict=True)])


def most_similar(similarities: np.ndarray, exemplars: np.ndarray) -> np.ndarray:
    labels = similarities.take(exemplars, axis=1).argmax(axis=1)
    labels[exemplars] = np.arange(len(exemplars))
    return labels
