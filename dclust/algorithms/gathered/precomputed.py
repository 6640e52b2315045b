"""Checks on a precomputed matrix: above all, that distances and similarities are not taken for each other."""

import numpy as np

from dclust.errors import InputError

_STRIP = 256
# As a share of the largest entry. Distances from float32 products miss zero by about a tenth of this.
_ROUNDED_ZERO = 0.01
_FEWEST_ROWS, _SAMPLED_ROWS, _MAJORITY = 8, 64, 0.8


def require_distances(matrix: np.ndarray) -> None:
    """Refuse a square matrix that has negative entries, or that holds similarities."""
    require_non_negative(matrix, "distances")
    remedy = "If these are similarities, convert them first, as with 1 - similarity."
    if not has_zero_diagonal(matrix):
        row = int(matrix.diagonal().argmax())
        raise InputError(
            f"Precomputed distances must be zero on the diagonal, but [{row}, {row}] is "
            f"{matrix[row, row]:g}. {remedy}"
        )
    if _orientation(matrix) > 0:
        raise InputError(
            f"Precomputed distances must be smallest between rows that are alike, but these are largest. "
            f"{remedy} If 0 stands for a pair that is not linked, put a large distance there."
        )


def require_similarities(matrix: np.ndarray) -> None:
    """Refuse a square matrix of distances. A graph has zeros on its diagonal too, but also elsewhere."""
    is_dense = 2 * np.count_nonzero(matrix[_sampled(matrix)] > 0) > matrix[_sampled(matrix)].size
    if is_dense and has_zero_diagonal(matrix) and _orientation(matrix) < 0:
        raise InputError(
            "A precomputed affinity must be largest between rows that are alike, but this matrix holds "
            "distances. Convert them first, as with exp(-(distance / distance.mean()) ** 2)."
        )


def has_zero_diagonal(matrix: np.ndarray) -> bool:
    return bool(np.abs(matrix.diagonal()).max() <= _ROUNDED_ZERO * matrix.max())


def _sampled(matrix: np.ndarray) -> np.ndarray:
    return np.linspace(0, len(matrix) - 1, min(len(matrix), _SAMPLED_ROWS)).astype(int)


def _orientation(matrix: np.ndarray) -> int:
    """1 if large entries plainly join rows that are alike, -1 if small ones do, and 0 if neither is plain.

    Two rows are alike if their entries for all the other rows are correlated.
    """
    if len(matrix) < _FEWEST_ROWS:
        return 0
    leads = []
    for row in _sampled(matrix):
        others = np.delete(np.arange(len(matrix)), row)
        ends = [matrix[row, others].argmax(), matrix[row, others].argmin()]
        profiles = matrix[np.ix_([row, *others[ends]], np.delete(others, ends))]
        with np.errstate(all="ignore"):  # a constant row gives NaN, which counts for neither side
            _, with_largest, with_smallest = np.corrcoef(profiles)[0]
        leads.append(with_largest - with_smallest)
    beyond_luck = max(0.1, 2 / len(matrix) ** 0.5)
    return next((sign for sign in (1, -1) if np.mean(sign * np.array(leads) > beyond_luck) >= _MAJORITY), 0)


def symmetric_copy(matrix: np.ndarray, what: str) -> np.ndarray:
    """In float64, with the upper triangle standing for both where they differ by rounding."""
    require_non_negative(matrix, what)
    copy = matrix.astype(np.float64)
    tolerance = 1e-5 * float(matrix.max())
    for start in range(0, len(copy), _STRIP):
        strip = slice(start, start + _STRIP)
        lower, upper = copy[strip, : strip.stop], copy[: strip.stop, strip].T
        if (gaps := np.abs(lower - upper)).max() > tolerance:
            row, column = np.unravel_index(gaps.argmax(), gaps.shape)
            raise InputError(
                f"Precomputed {what} must be symmetric, but [{start + row}, {column}] is "
                f"{lower[row, column]:g} and [{column}, {start + row}] is {upper[row, column]:g}."
            )
        np.copyto(lower, upper, where=np.tri(len(lower), lower.shape[1], start - 1, bool))
    return copy


def require_non_negative(matrix: np.ndarray, what: str) -> None:
    # One minus a cosine can come out just below zero.
    if (least := matrix.min()) < -1e-6 * matrix.max():
        raise InputError(f"Negative values in data: precomputed {what} cannot be negative; found {least:g}.")
