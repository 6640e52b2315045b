"""The last chunks that this process decoded and used only part of, since the rest is usually wanted next.

Otherwise a chunk would be decoded to pin it, to find a complete row, and for each block that it overlaps.
"""

import threading
from collections.abc import Hashable

import numpy as np

_MOST_BYTES, _MOST_CHUNKS = 32 * 2**20, 1024


class ChunkCache:
    def __init__(self) -> None:
        self._chunks: dict[Hashable, np.ndarray] = {}
        self._n_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> np.ndarray | None:
        return self._chunks.get(key)

    def put(self, key: Hashable, values: np.ndarray) -> None:
        if values.nbytes > _MOST_BYTES or values.dtype == object:  # the size of text is unknown
            return
        with self._lock:
            self._n_bytes += values.nbytes - (self._chunks.pop(key).nbytes if key in self._chunks else 0)
            self._chunks[key] = values
            while self._n_bytes > _MOST_BYTES or len(self._chunks) > _MOST_CHUNKS:
                self._n_bytes -= self._chunks.pop(next(iter(self._chunks))).nbytes


chunk_cache = ChunkCache()
