"""The inputs of the benchmarks."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np


def mixture(n_rows: int, n_features: int, n_groups: int, seed: int = 0) -> np.ndarray:
    """Overlapping float32 Gaussians of uneven size and shape, with a decaying spectrum.

    Well-separated blobs flatter every pruning method; this data does not.
    """
    rng = np.random.default_rng(seed)
    spectrum = (1 + np.arange(n_features)) ** -0.5
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0].astype(np.float32)
    means = (rng.standard_normal((n_groups, n_features)) * spectrum * 1.2).astype(np.float32)
    scales = (rng.uniform(0.5, 1.2, (n_groups, n_features)) * spectrum).astype(np.float32)
    shares = 1 / (np.arange(n_groups) + 3.0)
    shares /= shares.sum()

    rows = np.empty((n_rows, n_features), np.float32)
    for start in range(0, n_rows, 100_000):
        groups = rng.choice(n_groups, min(100_000, n_rows - start), p=shares)
        noise = rng.standard_normal((len(groups), n_features), dtype=np.float32)
        rows[start : start + len(groups)] = (means[groups] + scales[groups] * noise) @ rotation
    return rows


def synthetic(
    n_rows: int, n_features: int, n_groups: int = 20, dtype: str = "float32", least: int = 0
) -> Callable[[float], np.ndarray]:
    """A workload's `make`, which gives at least `least` rows of a mixture."""
    return lambda scale: mixture(max(int(n_rows * scale), least), n_features, n_groups).astype(
        dtype, copy=False
    )


def fashion_mnist(n_rows: int = 60_000, least: int = 0) -> Callable[[float], np.ndarray]:
    """The same for Zalando's training images as float32, from the folder given as --fashion-mnist."""

    def make(scale: float) -> np.ndarray:
        with gzip.open(Path(os.environ["FASHION_MNIST"]) / "train-images-idx3-ubyte.gz") as file:
            images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
        return images[: max(int(n_rows * scale), least)].astype(np.float32)

    return make


def inertia(rows: np.ndarray, centres: np.ndarray) -> float:
    """In float64, for the centres of every library alike."""
    centres = np.asarray(centres, np.float64)
    norms = (centres**2).sum(axis=1)
    total = 0.0
    for start in range(0, len(rows), 4096):
        piece = rows[start : start + 4096].astype(np.float64)
        total += ((piece - centres[(norms - 2 * piece @ centres.T).argmin(axis=1)]) ** 2).sum()
    return total
