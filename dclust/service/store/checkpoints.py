"""Answers that a run has worked out, kept so that another attempt can replay them.

Fits are repeatable, so the n-th pass of a stage asks the same question each time. Any answer may be
absent or damaged: it is then worked out again.
"""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from uuid import uuid4

from dclust.data.storage.folder import Folder
from dclust.service.store.codec import Arrays, NotStorableError, decode, encode, packed, unpacked

T = TypeVar("T")

# An answer is kept if storing it costs little beside working it out again.
_ALWAYS_BYTES = 2**17
_BYTES_PER_SECOND = 4 * 2**20


class Checkpoints:
    def __init__(self, folder: Folder) -> None:
        """Read a folder's checkpoints. Its name must stand for all that the answers depend on."""
        self.folder = folder
        self._pending: deque[tuple[str, Any, Arrays]] = deque()
        self._open = lru_cache(1)(self._read)
        self._files = {key: name for name in folder.names() for key in self._open(name)[0]}

    def __len__(self) -> int:
        """Count the answers that earlier attempts left."""
        return len(self._files)

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        """Return the answer that is stored under a key, or else work it out and queue it for `flush`."""
        if key in self._files:
            trees, arrays = self._open(self._files[key])
            if key in trees:
                return decode(trees[key], lambda name: arrays[name].copy())
        began = time.monotonic()
        answer = compute()
        worthwhile = _ALWAYS_BYTES + _BYTES_PER_SECOND * (time.monotonic() - began)
        with suppress(NotStorableError):
            tree, arrays = encode(answer, key, whole=True)
            if sum(array.nbytes for array in arrays.values()) <= worthwhile:
                # The fit may go on to change them.
                self._pending.append((key, tree, {name: array.copy() for name, array in arrays.items()}))
        return answer

    def flush(self) -> None:
        """Write the new answers as one file. It is called at intervals, so a short run writes none."""
        batch = [self._pending.popleft() for _ in range(len(self._pending))]
        if not batch:
            return
        arrays = {name: array for _, _, some in batch for name, array in some.items()}
        self.folder.create(f"{uuid4().hex}.npz", packed({key: tree for key, tree, _ in batch}, arrays))

    def _read(self, name: str) -> tuple[dict[str, Any], Arrays]:
        return unpacked(self.folder.read(name) or b"") or ({}, {})
