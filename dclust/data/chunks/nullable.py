"""AnnData's nullable integers and booleans, read as floats with NaN where they are NA."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dclust.data.chunks.codecs import Encoding
from dclust.data.chunks.picks import Pick
from dclust.data.chunks.stored_array import Absence, StoredArray


@dataclass(frozen=True, eq=False)
class NullableArray:
    values: StoredArray
    mask: StoredArray  # true where a value is NA

    dtype = np.dtype(np.float64)

    @property
    def encoding(self) -> Encoding:
        return self.values.encoding

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def chunksize(self) -> tuple[int, ...]:
        return self.values.chunksize

    @property
    def chunk_bytes(self) -> int:
        return self.values.chunk_bytes

    @property
    def parts(self) -> tuple[StoredArray, ...]:
        return self.values, self.mask

    def watched(self, picks: Sequence[Pick], growing: Sequence[int], absence: Absence) -> Self:
        # Zarr writes no chunk of the mask where nothing is NA, which is the usual case.
        mask = self.mask.watched(picks, growing, "fill")
        return replace(self, values=self.values.watched(picks, growing, absence), mask=mask)

    def read(self, picks: Sequence[Pick], out: np.ndarray, n_threads: int = 1) -> np.ndarray | None:
        """Fill `out` with the picked values, as `StoredArray.read` does."""
        absent = self.values.read(picks, out, n_threads)
        self.mask.read(picks, is_na := np.empty(out.shape, bool), n_threads)
        out[is_na] = np.nan
        return absent
