"""AnnData's compressed sparse rows, made dense a block at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dclust.data.chunks.picks import Pick, as_index
from dclust.data.chunks.stored_array import Absence, StoredArray
from dclust.errors import InputError

# Picked rows that lie further apart than this are read separately.
_GAP_ROWS = 256


@dataclass(frozen=True, eq=False)
class SparseRows:
    shape: tuple[int, ...]
    data: StoredArray
    indices: StoredArray
    indptr: StoredArray

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def chunksize(self) -> tuple[int, ...]:
        """The rows that one chunk of values spans, on average."""
        rows = self.shape[0] * self.data.chunksize[0] // max(1, self.data.shape[0])
        return min(max(1, rows), _GAP_ROWS), self.shape[1]

    @property
    def parts(self) -> tuple[StoredArray, ...]:
        return self.data, self.indices, self.indptr

    def watched(self, picks: Sequence[Pick], growing: Sequence[int], absence: Absence) -> Self:
        # A lost chunk of offsets belongs to no rows in particular, so it cannot make them missing.
        absence = "fill" if absence == "fill" else None
        data, indices, indptr = (part.watched([range(part.shape[0])], [0], absence) for part in self.parts)
        return replace(self, data=data, indices=indices, indptr=indptr)

    def read(self, picks: Sequence[Pick], out: np.ndarray, n_threads: int = 1) -> None:
        from scipy.sparse import csr_array

        rows = np.asarray(picks[0])
        order = np.argsort(rows)
        for places in np.split(order, np.flatnonzero(np.diff(rows[order]) > _GAP_ROWS) + 1):
            first, last = int(rows[places[0]]), int(rows[places[-1]])
            offsets = _values(self.indptr, first, last + 2, np.int64)
            try:
                if not 0 <= offsets[0] <= offsets[-1] <= min(self.data.shape[0], self.indices.shape[0]):
                    raise ValueError("indptr points outside data")
                values = _values(self.data, offsets[0], offsets[-1], out.dtype)
                columns = _values(self.indices, offsets[0], offsets[-1], np.int64)
                matrix = csr_array((values, columns, offsets - offsets[0]), (last + 1 - first, self.shape[1]))
                matrix.check_format()  # SciPy would otherwise write out of bounds
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"{self.data.path} is not part of a valid CSR matrix: {error}.") from None
            if len(picks[1]) < self.shape[1] or not isinstance(picks[1], range):
                matrix = matrix[:, as_index(picks[1])]
            if isinstance(picks[0], range) and out.flags.c_contiguous:
                matrix.toarray(out=out)
            else:
                out[places] = matrix[rows[places] - first].toarray()


def _values(array: StoredArray, start: int, stop: int, dtype: np.typing.DTypeLike) -> np.ndarray:
    values = np.empty(stop - start, dtype)
    array.read([range(start, stop)], values)
    return values
