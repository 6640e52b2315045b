"""A Zarr group that is built in memory, so that each of its objects is stored exactly once."""

from collections.abc import Callable, Mapping
from typing import Any

Put = Callable[[str, bytes], None]  # stores the bytes of one key


class StagedGroup:
    """Hands chunks to `put` at each `flush`, and the metadata last of all, in `close`.

    Zarr rewrites metadata as a group grows. Held back here, it reaches storage in its final form only.
    """

    def __init__(self, put: Put, metadata: Mapping[str, bytes] | None = None) -> None:
        """Start a new group, or go on with one whose `metadata` was taken earlier."""
        import zarr
        from zarr.buffer.cpu import Buffer
        from zarr.storage import MemoryStore

        self._put = put
        self._objects: dict[str, Any] = {
            key: Buffer.from_bytes(data) for key, data in (metadata or {}).items()
        }
        self.group = zarr.open_group(MemoryStore(self._objects), mode="a", zarr_format=3)

    def flush(self) -> None:
        for key in [key for key in self._objects if not key.endswith("zarr.json")]:
            self._put(key, self._objects.pop(key).to_bytes())

    def metadata(self) -> dict[str, bytes]:
        """Store the chunks so far, and return all else."""
        self.flush()
        return {key: data.to_bytes() for key, data in self._objects.items()}

    def close(self) -> None:
        for key, data in sorted(self.metadata().items(), key=lambda item: -item[0].count("/")):
            self._put(key, data)
