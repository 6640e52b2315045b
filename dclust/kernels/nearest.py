"""Each row's nearest centre, exactly: the labels of brute force in float64, ties to the lowest index."""

import hashlib
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.cluster_sums import NO_TALLY, Tally, add_rows, finish
from dclust.kernels.direct import distances_to
from dclust.kernels.int8_search import Int8Search, neighbourly_order
from dclust.kernels.int8_tile import AVAILABLE, MAX_FEATURES
from dclust.kernels.panels import frame_for
from dclust.kernels.tile_search import TileSearch

# Where 8-bit codes repay their making, as measured.
_INT8_SIDE = 64
_INT8_AREA = 2**15
# What a block's cache may hold. The oldest bounds make way.
CACHE_ROW_BYTES = 8
CACHE_FEATURE_BYTES = 2
_CACHE_FLOOR_BYTES = 2**20


class Centres:
    """Points to search among, for rows of one dtype. `moved_to` lets the next search reuse this one."""

    def __init__(self, points: np.ndarray, dtype: DTypeLike) -> None:
        self._place(points)
        self._frame = frame_for(self.points.astype(dtype))
        n_centres, n_features = self.points.shape
        is_wide = (
            min(n_centres, n_features) >= _INT8_SIDE
            and self.points.size >= _INT8_AREA
            and n_features <= MAX_FEATURES
        )
        self._order = neighbourly_order(self.points) if is_wide else None
        self._moved = np.zeros(n_centres)
        # Bounds mean something only in the frame and order that the first centres of a line set.
        self._lineage, self._previous = self._stamp, b""

    def _place(self, points: np.ndarray) -> None:
        self.points = np.ascontiguousarray(points, np.float64)
        self._stamp = hashlib.sha256(self.points.data).digest()
        self._search: Any = None

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_search": None}  # it is laid out for this machine's processor

    def moved_to(self, points: np.ndarray) -> Self:
        successor = object.__new__(type(self))
        successor.__dict__.update(self.__dict__)
        successor._place(points)
        successor._moved = np.sqrt(
            distances_to(successor.points, self.points, np.arange(len(self), dtype=np.int32))
        )
        successor._previous = self._stamp
        return successor

    def rounded(self, dtype: DTypeLike) -> Self:
        """These centres as a dtype stores them, in their place: they reuse the search before this one."""
        successor = self.moved_to(self.points.astype(dtype))
        successor._moved += self._moved
        successor._previous = self._previous
        return successor

    def labels(self, rows: np.ndarray, cache: dict[Any, Any] | None = None) -> np.ndarray:
        """int32. The rows' `cache` changes no answer, but its next user overwrites the array."""
        return self._assign(rows, cache, NO_TALLY)

    def sums(
        self, rows: np.ndarray, weights: np.ndarray | None, cache: dict[Any, Any] | None = None
    ) -> np.ndarray:
        """`cluster_sums` of the rows' labels, in one sweep over memory."""
        tally = Tally.start(weights, self.points)
        self._assign(rows, cache, tally)
        return finish(tally.work, rows.shape[1])

    def _assign(self, rows: np.ndarray, cache: dict[Any, Any] | None, tally: Tally) -> np.ndarray:
        if cache is None:
            return self._searcher().assign(rows, None, tally).labels
        lineage, state = cache.pop(self._stamp, (None, None))
        if state is None:
            lineage, state = cache.pop(self._previous, (None, None))
            reusable = state if lineage == self._lineage else None
            lineage, state = self._lineage, self._searcher().assign(rows, reusable, tally)
        else:
            add_rows(rows, 0, len(rows), state.labels, self.points, tally)
        room = max(_CACHE_FLOOR_BYTES, len(rows) * (CACHE_ROW_BYTES + CACHE_FEATURE_BYTES * rows.shape[1]))
        if cache:
            n_others = max(0, room // sum(array.nbytes for array in state) - 1)
            stamps = [key for key in list(cache) if isinstance(key, bytes)]
            for stamp in stamps[: max(0, len(stamps) - n_others)]:
                cache.pop(stamp, None)
        cache[self._stamp] = lineage, state
        return state.labels

    def _searcher(self) -> Any:
        if self._search is None:
            if self._order is not None and AVAILABLE:
                self._search = Int8Search(self.points, self._frame, self._moved, self._order)
            else:
                self._search = TileSearch(self.points, self._frame, self._moved)
        return self._search
