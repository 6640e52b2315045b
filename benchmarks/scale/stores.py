"""Large stores, written once and a chunk at a time."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from benchmarks.data import mixture

GROUPS = 16
_POOL_BYTES = 2**27


def stored(path: Path, shape: tuple[int, int], chunk_rows: int, draw: Callable[[int], np.ndarray]) -> Path:
    """`draw(n)` gives the next n rows. All chunks lie in one folder, where their reads can be counted."""
    if path.exists():
        return path
    array = zarr.create_array(
        draft := path.with_suffix(".partial"),
        shape=shape,
        dtype=draw(1).dtype,
        chunks=(chunk_rows, shape[1]),
        compressors=BloscCodec(cname="lz4", shuffle="noshuffle"),
        chunk_key_encoding={"name": "default", "separator": "."},
        overwrite=True,
    )
    for start in range(0, shape[0], chunk_rows):
        array[start : start + chunk_rows] = draw(min(chunk_rows, shape[0] - start))
    return draft.rename(path)


def mixture_store(folder: Path, gigabytes: float, n_features: int = 64, n_groups: int = GROUPS) -> Path:
    """float32, in chunks of 16 MB. Rows come from a pool, and each chunk is shifted a little."""
    row_bytes, rng = 4 * n_features, np.random.default_rng(0)
    pool = mixture(_POOL_BYTES // row_bytes, n_features, n_groups)

    def draw(n_rows: int) -> np.ndarray:
        rows = pool.take(rng.integers(len(pool), size=n_rows), axis=0)
        rows += 0.01 * rng.standard_normal(n_features, np.float32)
        return rows

    shape = int(gigabytes * 1e9) // row_bytes, n_features
    return stored(folder / f"mixture-{gigabytes:g}-{n_features}.zarr", shape, 16_000_000 // row_bytes, draw)


def pixel_store(folder: Path, n_rows: int) -> Path:
    """Four uint8 bands, in chunks of a million rows."""
    pool = np.clip(128 + 30 * mixture(4_000_000, 4, GROUPS), 0, 255).astype(np.uint8)
    rng = np.random.default_rng(0)

    def draw(count: int) -> np.ndarray:
        return pool[rng.integers(len(pool) - count) :][:count]

    return stored(folder / f"pixels-{n_rows}.zarr", (n_rows, 4), 1_000_000, draw)
