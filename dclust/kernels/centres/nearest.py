"""Each row's nearest centre, exactly: the labels of brute force in float64, ties to the lowest index."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.kernels.centres.int8_search import Int8Search, neighbourly_order
from dclust.kernels.centres.ledger import Ledger
from dclust.kernels.centres.tile_search import TileSearch
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.distance.int8_tile import AVAILABLE, MAX_FEATURES
from dclust.kernels.distance.panels import frame_for
from dclust.kernels.simd.vectors import UNWEIGHTED

# Where 8-bit codes repay their making, as measured.
_INT8_SIDE = 64
_INT8_AREA = 2**15
_INT8_ROWS = 1024
# What a block's cache may hold. The oldest ledgers make way, and then the oldest bounds.
CACHE_ROW_BYTES = 8
CACHE_FEATURE_BYTES = 2
WIDE_CACHE_FEATURES = 48  # narrower rows have neither a ledger nor codes
_CACHE_FLOOR_BYTES = 2**20
_LEDGER_ROW_BYTES = 20  # with the row's bounds


def repays_ledger(block_rows: int, n_fits: int, n_clusters: int, n_features: int) -> bool:
    """Return whether a ledger gives the clusters' sums sooner than adding up the rows in each pass.

    Narrow rows cost no more to add than to look up, and with many clusters the search costs more.

    `n_fits` share the block's cache. A ledger that it has no room for would be opened again in each pass.
    """
    row_bytes = _LEDGER_ROW_BYTES + 16 * n_clusters * n_features / block_rows
    has_room = n_fits * row_bytes <= CACHE_ROW_BYTES + CACHE_FEATURE_BYTES * n_features
    has_few_clusters = n_clusters < 4 * n_features and block_rows >= 16 * n_clusters
    return has_room and has_few_clusters and n_features >= WIDE_CACHE_FEATURES


@dataclass
class _Cached:
    lineage: bytes
    state: Any  # of the search
    ledger: Ledger | None

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in (*self.state, *(self.ledger or ())))


class Centres:
    """Points to search among, for rows of one dtype. `moved_to` lets the next search reuse this one."""

    def __init__(self, points: np.ndarray, dtype: DTypeLike) -> None:
        self.points = np.ascontiguousarray(points, np.float64)
        self._frame = frame_for(self.points.astype(dtype))
        self._moved, self._previous = np.zeros(len(self)), b""
        self._anchors: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def _stamp(self) -> bytes:
        return hashlib.sha256(self.points.data).digest()

    @cached_property
    def _lineage(self) -> bytes:
        """The stamp of the first centres of this line. Bounds hold only in their frame and order."""
        return self._stamp

    @cached_property
    def _order(self) -> np.ndarray | None:
        is_wide = min(self.points.shape) >= _INT8_SIDE and self.points.size >= _INT8_AREA
        return neighbourly_order(self.points) if is_wide and self.points.shape[1] <= MAX_FEATURES else None

    @cached_property
    def _tile_search(self) -> TileSearch:
        return TileSearch(self.points, self._frame, self._moved)

    @cached_property
    def _search(self) -> Any:
        if self._order is None or not AVAILABLE:
            return self._tile_search
        return Int8Search(self.points, self._frame, self._moved, self._order)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the searches, which are laid out for this machine's processor."""
        names = ("points", "_frame", "_moved", "_previous", "_anchors", "_stamp", "_lineage", "_order")
        return {name: getattr(self, name) for name in names}

    def moved_to(self, points: np.ndarray) -> Self:
        """Return centres at new points, whose search reuses the bounds that this one leaves in a cache."""
        successor = object.__new__(type(self))
        vars(successor).update(self.__getstate__(), points=np.ascontiguousarray(points, np.float64))
        successor._previous = vars(successor).pop("_stamp")
        successor._moved = successor._apart_from(self.points)
        return successor

    def _apart_from(self, points: np.ndarray) -> np.ndarray:
        return np.sqrt(distances_to(self.points, points, np.arange(len(self), dtype=np.int32)))

    def rounded(self, dtype: DTypeLike) -> Self:
        """Return these centres as a dtype stores them. They reuse the search before this one."""
        successor = self.moved_to(self.points.astype(dtype))
        successor._moved += self._moved
        successor._previous = self._previous
        return successor

    def anchor(self, reach: np.ndarray) -> None:
        """Let `sums` keep a ledger from here on. An anchor stays while its centre is within its `reach`."""
        anchors = self.points if self._anchors is None else self._anchors
        self._anchors = np.where((self._apart_from(anchors) <= reach)[:, None], anchors, self.points)

    def labels(self, rows: np.ndarray, cache: dict[Any, Any] | None = None) -> np.ndarray:
        """Return each row's nearest centre, as int32.

        The rows' `cache` changes no answer, but its next user overwrites the array.
        """
        found, _ = self._assign(rows, cache)
        self._remember(found, rows, cache)
        return found.state.labels

    def sums(
        self, rows: np.ndarray, weights: np.ndarray | None, cache: dict[Any, Any] | None = None
    ) -> np.ndarray:
        """Return `cluster_sums` of the rows' labels, in one sweep over memory or from a ledger."""
        found, sums = self._assign(rows, cache, weights, summing=self._anchors is None)
        if self._anchors is not None:
            found.ledger = found.ledger or Ledger.empty(len(rows), self.points)
            sums = found.ledger.sums(rows, weights, found.state.labels, self._anchors, self.points)
        self._remember(found, rows, cache)
        return sums

    def _assign(
        self,
        rows: np.ndarray,
        cache: dict[Any, Any] | None,
        weights: np.ndarray | None = None,
        summing: bool = False,
    ) -> tuple[_Cached, Any]:
        each = UNWEIGHTED if weights is None else weights
        if cache is None:
            search = self._search if len(rows) >= _INT8_ROWS else self._tile_search
            state, sums = search.assign(rows, None, each, summing)
            return _Cached(b"", state, None), sums
        if same := cache.pop(self._stamp, None):
            return same, cluster_sums(rows, weights, same.state.labels, self.points) if summing else None
        earlier = cache.pop(self._previous, None)
        is_usable = earlier and earlier.lineage == self._lineage
        state, ledger = (earlier.state, earlier.ledger) if is_usable else (None, None)
        state, sums = self._search.assign(rows, state, each, summing)
        return _Cached(self._lineage, state, ledger), sums

    def _remember(self, found: _Cached, rows: np.ndarray, cache: dict[Any, Any] | None) -> None:
        if cache:
            row_bytes = CACHE_ROW_BYTES + CACHE_FEATURE_BYTES * rows.shape[1]
            room = max(_CACHE_FLOOR_BYTES, len(rows) * row_bytes)
            if (len(cache) + 1) * found.n_bytes > room:
                _trim(cache, room - found.n_bytes)
        if cache is not None:
            cache[self._stamp] = found


def _trim(cache: dict[Any, Any], room: int) -> None:
    entries = {stamp: entry for stamp, entry in cache.copy().items() if isinstance(stamp, bytes)}
    excess = sum(entry.n_bytes for entry in entries.values()) - room
    for entry in entries.values():
        if excess > 0:
            excess, entry.ledger = excess - sum(array.nbytes for array in entry.ledger or ()), None
    for stamp, entry in entries.items():
        if excess > 0:
            excess -= entry.n_bytes
            cache.pop(stamp, None)
