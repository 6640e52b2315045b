"""Labels are any sortable values. A *code* is a label's place among the distinct labels, in order."""

import numpy as np

from dclust.engine.block import MISSING, Block
from dclust.errors import InputError
from dclust.kernels.single_use.labels import last_rows

_SMALL_RANGE = 2**16


class UndefinedScore(InputError):
    """The clustering has no such score: it has a single cluster, for example."""


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """Return a mask that is false for -2, NaN, None and the empty string."""
    if labels.dtype.kind == "O":
        from pandas import notna

        labelled = notna(labels)
        labelled[labelled] = (labels[labelled] != MISSING) & (labels[labelled] != "")
        return labelled
    if labels.dtype.kind in "STU":
        return np.strings.str_len(labels) > 0
    if labels.dtype.kind == "f":
        return (labels != MISSING) & ~np.isnan(labels)
    return labels != MISSING if labels.dtype.kind == "i" else np.ones(len(labels), bool)


def labelled_rows(block: Block, column: str) -> Block:
    return block.where(is_labelled(block.columns[column]))


def integer_range(labels: np.ndarray) -> range | None:
    """Return the range from the lowest label to the highest, if they are integers that fit in int64."""
    if labels.dtype.kind not in "iu" or labels.dtype == np.uint64:
        return None
    return range(int(labels.min()), int(labels.max()) + 1)


def native_dtype(labels: np.ndarray) -> type:
    """Return int32 or int64 for integer labels: only two, so that few kernels are compiled."""
    return np.int32 if np.can_cast(labels.dtype, np.int32) else np.int64


def is_dense(n_cells: int, n_rows: int) -> bool:
    """Whether counting into a table of this size beats sorting or hashing the rows."""
    return n_cells <= max(_SMALL_RANGE, 2 * n_rows)


def encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's code as int32."""
    span = integer_range(labels) if len(labels) else None
    if span is not None and is_dense(span.stop - span.start, len(labels)):
        offsets = np.subtract(labels, span.start, dtype=native_dtype(labels))
        offsets = offsets.astype(np.int32, copy=False)
        seen = last_rows(offsets, len(span)) >= 0
        codes = offsets if seen.all() else (np.cumsum(seen, dtype=np.int32) - 1)[offsets]
        return np.flatnonzero(seen) + span.start, codes
    if labels.dtype.kind not in "OTUS":
        distinct, codes = np.unique(labels, return_inverse=True)
        return distinct, codes.astype(np.int32)

    from pandas import factorize

    codes, found = factorize(labels)
    # A plain dtype, which a checkpoint can store and which sorts quickly.
    plain = [
        label.decode(errors="backslashreplace") if isinstance(label, bytes) else label for label in found
    ]
    if len({isinstance(label, str) for label in plain}) > 1:
        raise InputError("Labels must be all numbers or all strings, but these mix the two.")
    distinct, places = np.unique(np.array(plain), return_inverse=True)
    return distinct, places.astype(np.int32)[codes]


def codes_among(known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's code among the distinct labels of all blocks."""
    distinct, codes = encode(labels)
    places = np.searchsorted(known, distinct)
    if not np.array_equal(known.take(places, mode="clip"), distinct):
        raise InputError("The labels changed between two passes over them; compute or store them first.")
    return codes if len(distinct) == len(known) else places.astype(np.int32)[codes]


def unite(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct labels of two summaries together, and the new codes of each one's labels."""
    if np.array_equal(left, right):
        return left, np.arange(len(left)), np.arange(len(left))
    distinct, codes = np.unique(np.concatenate([left, right]), return_inverse=True)
    return distinct, codes[: len(left)], codes[len(left) :]


def rows_by_code(codes: np.ndarray, n_codes: int = 0) -> list[np.ndarray]:
    """Return the numbers of the rows that have each code, for at least `n_codes` codes."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes, minlength=n_codes).cumsum()[:-1])
