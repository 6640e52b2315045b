"""The steps that `inspect` proposes, judged by names and by a sample of the values."""

import re
from collections.abc import Collection, Sequence
from math import prod
from typing import Any

import numpy as np

from dclust.data.catalogue.fields import Field, arranged
from dclust.data.table.derived.parsing import spelled
from dclust.errors import listed

Step = dict[str, Any]

_EMBEDDING = re.compile(r"(?i)embed|(^|[\W_])emb($|[\W_\d])")
_VECTOR = re.compile(r"(?i)(^|[\W_])(vec|vectors?)($|[\W_\d])")
_COUNTS = re.compile(r"(?i)(^|[\W_])(counts?|umis?|reads|genes?|otus?|taxa|species|words?|terms?)($|[\W_\d])")
_CLUSTERS = 8
_COMPONENTS = 50
_REGIMES, _PATTERNS = 4, 14
# From this many features on, one array holds pixels, spectra or embeddings, which share a unit.
_WIDE = 64
_FEWEST_ALIKE = 8
# Gaps are filled once they would cost this share of the rows that can be filled.
_PARTIAL_ROWS = 0.05
_SAMPLED_VALUES, _SAMPLED_SIDE, _LARGEST_SAMPLED_CHUNK = 2**20, 512, 2**26


def sample(field: Field, features: Collection[str] = ()) -> np.ndarray:
    """Return rows by features, from a window at the middle of the array. None are read from huge chunks."""
    row_dims = [dim for dim in field.dims if dim not in features]
    width = prod(size for dim, size in field.sizes.items() if dim in features)
    if max(width, prod(getattr(field.array, "chunksize", ()))) > _LARGEST_SAMPLED_CHUNK:
        return np.empty((0, 1))
    window, n_rows = {}, max(1, _SAMPLED_VALUES // width)
    for dim in reversed(row_dims):
        side = min(field.sizes[dim], n_rows, _SAMPLED_SIDE if len(row_dims) > 1 else n_rows)
        start, n_rows = (field.sizes[dim] - side) // 2, n_rows // side
        window[dim] = slice(start, start + side)
    order = [*row_dims, *(dim for dim in field.dims if dim in features)]
    return arranged(field.values(window), field.dims, order).reshape(-1, width).astype(np.float64)


def needs_filling(chosen: Sequence[Field], features: Collection[str]) -> bool:
    """Tell whether many rows of a sample have most of their values, but not all."""
    samples = [sample(field, features) for field in chosen]
    if len(set(map(len, samples))) > 1:
        return False
    present = np.isfinite(np.hstack(samples))
    counts = present.sum(axis=1)
    n_features = np.count_nonzero(present.any(axis=0))  # those that are always missing are dropped
    counts = counts[2 * counts >= max(1, n_features)]
    return bool(np.count_nonzero(counts < n_features) > _PARTIAL_ROWS * len(counts))


def logarithms(
    chosen: Sequence[Field], features: Collection[str], fills: bool, notes: list[str]
) -> dict[str, str]:
    """Return expressions, by array, for the logarithms that a log step cannot take.

    That step takes all of the features, and comes after a fill step, which may give values below zero.
    """
    if len(chosen) == 1 and not fills:
        return {}
    floats = [field for field in chosen if field.array.dtype.kind == "f"]
    skewed = [field.name for field in floats if _are_skewed([_complete(sample(field, features))])]
    if not skewed or (len(skewed) == len(chosen) and not fills):
        return {}
    notes.append(
        f"The job takes logarithms of {listed(skewed)}, for their long tails. Zeros would be missing."
    )
    return {name: f"log({spelled(name)})" for name in skewed}


def regime_steps(shape: tuple[int, int]) -> list[Step]:
    """Return the steps that cluster whole maps by their leading patterns."""
    pca = [{"use": "pca", "n_components": _PATTERNS}] if min(shape) > 2 * _PATTERNS else []
    return [*pca, {"use": "kmeans", "n_clusters": _REGIMES}]


def _complete(rows: np.ndarray) -> np.ndarray:
    return rows[np.isfinite(rows).all(axis=1)]


def proposed_steps(
    chosen: Sequence[Field],
    features: Collection[str],
    feature_names: Sequence[str],
    shape: tuple[int, int],
    is_anndata: bool,
    may_log: bool,
    notes: list[str],
) -> list[Step]:
    """Return the steps for a table of this shape, whose features are these dimensions of the arrays."""
    first, (n_rows, n_features) = chosen[0], shape
    kmeans = {"use": "kmeans", "n_clusters": max(1, min(_CLUSTERS, n_rows // 2))}
    pca = [{"use": "pca", "n_components": _COMPONENTS}] if min(shape) > 2 * _COMPONENTS else []
    if is_anndata and first.name == "obsm/X_pca":
        return [kmeans]
    samples = [_complete(sample(field, features)) for field in chosen]
    rows, is_matrix = samples[0], len(chosen) == 1 and len(first.dims) == 2
    # Features say what the array holds only if they differ by a number alone.
    stems = {re.sub(r"\d+", "0", name) for name in feature_names}
    words = " ".join([first.name, *features, *(stems if len(stems) == 1 else ())])
    if may_log and is_matrix and _are_counts(rows, is_anndata or bool(_COUNTS.search(words))):
        depth = float(np.median(rows.sum(axis=1)[rows.any(axis=1)]))
        notes.append(
            "These look like counts. The job divides each row by its total, and its log step amounts to "
            f"log1p at the median total, {depth:,.0f}."
        )
        return [
            {"use": "normalize", "norm": "l1"},
            {"use": "log", "offset": float(f"{1 / depth:.2g}")},
            *pca,
            kmeans,
        ]
    if is_anndata:
        return [*pca, kmeans]
    is_anonymous = is_matrix and len(stems) <= 1 and (not first.named or "feature" in features)
    # A short vector is a wind or a position, and a list of positive numbers is a series or a spectrum.
    is_list = words.endswith("[0]") and bool((rows < 0).any())
    is_long = n_features >= _FEWEST_ALIKE and (is_list or _VECTOR.search(words))
    if is_long or (n_features > 1 and _EMBEDDING.search(words)) or _are_directions(rows, is_anonymous):
        notes.append("These look like embeddings, so the job compares rows by their direction.")
        return [kmeans | {"metric": "cosine"}]
    if n_features >= _WIDE:
        return [kmeans]
    # Whole numbers are likely to include zeros that the sample has missed.
    if may_log and all(field.array.dtype.kind == "f" for field in chosen) and _are_skewed(samples):
        notes.append(
            "The values are positive with long tails, so the job takes logarithms. Zeros would be -2."
        )
        return [{"use": "log"}, {"use": "standardize"}, kmeans]
    return [{"use": "standardize"}, kmeans]


def _are_counts(rows: np.ndarray, is_named_so: bool) -> bool:
    """Tell counts: whole numbers from zero up of which, unlike pixels, most are small and a few large."""
    if rows.shape[1] < _FEWEST_ALIKE or not rows.any() or rows.min() < 0 or (rows != rows.round()).any():
        return False
    filled = rows[rows > 0]
    is_sparse = rows.shape[1] >= _WIDE // 2 and filled.size < 0.9 * rows.size
    return is_named_so or bool(is_sparse and filled.max() >= 4 * np.median(filled))


def _are_directions(rows: np.ndarray, is_anonymous: bool) -> bool:
    """Tell embeddings: rows of length one, or many nameless features that lie on both sides of zero."""
    if rows.shape[1] < _FEWEST_ALIKE or not len(rows):
        return False
    is_signed = is_anonymous and rows.shape[1] >= _WIDE and 0.3 < (rows < 0).mean() < 0.7
    lengths = np.linalg.norm(rows, axis=1)
    return bool(is_signed or np.median(np.abs(lengths - 1)) < 0.002)


def _are_skewed(samples: list[np.ndarray]) -> bool:
    """Tell whether all features are positive and most span orders of magnitude, as concentrations do."""
    if not all(len(rows) and rows.min() > 0 for rows in samples):
        return False
    low, middle, high = np.hstack([np.quantile(rows, [0.01, 0.5, 0.99], axis=0) for rows in samples])
    return bool(np.mean((high > 20 * low) & (high - middle > 4 * (middle - low))) > 0.5)
