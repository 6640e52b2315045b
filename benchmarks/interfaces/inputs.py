"""Stores of rows that no other benchmark uses: heavy tails, odd widths, and far from the origin."""

from functools import cached_property
from pathlib import Path

import numpy as np
import zarr

from benchmarks.interfaces.cells import Input
from benchmarks.interfaces.subjects import N_COMPONENTS

N_GROUPS = 17
CHUNK_ROWS = 50_000
# Labels are stored as the integers of the same width as the rows' dtype.
LABEL_DTYPES = {"float32": "int32", "float64": "int64", "uint8": "uint8"}


class Store:
    """`data`, its groups as `truth`, and `labels` that agree with them on most rows.

    `scaled` and `reduced` are of the size and width of what transformers give, for them to invert.
    """

    def __init__(self, folder: Path, shape: Input) -> None:
        self.shape = shape
        self.path = folder / "{}x{}-{}.zarr".format(*shape)

    def write(self) -> None:
        from scipy.spatial.distance import cdist

        n_rows, n_features, dtype = self.shape
        rng = np.random.default_rng(n_features)
        truth = rng.choice(N_GROUPS, n_rows, p=rng.dirichlet(np.full(N_GROUPS, 2.0)))
        labels = np.where(rng.random(n_rows) < 0.8, truth, rng.integers(N_GROUPS, size=n_rows))
        factors = rng.standard_t(4, (n_rows, 4)) + 2 * rng.standard_normal((N_GROUPS, 4))[truth]
        rows = factors @ rng.normal(0, 5, (4, n_features)) + rng.uniform(90, 160, n_features)
        rows = (rows + 3 * rng.standard_normal(rows.shape)).clip(0, 255).astype(dtype)

        # DBSCAN's radius, within which half of the rows have five neighbours.
        radius = np.median(np.partition(cdist(rows[:20], rows), 5)[:, 5])
        group = zarr.create_group(self.path, attributes={"radius": radius})
        scaled = (rows / 64).astype(dtype)
        for name, values in (("data", rows), ("scaled", scaled), ("reduced", scaled[:, :N_COMPONENTS])):
            group.create_array(name, data=values, chunks=(min(n_rows, CHUNK_ROWS), values.shape[1]))
        for name, values in (("truth", truth), ("labels", labels)):
            codes = np.unique(values, return_inverse=True)[1].astype(LABEL_DTYPES[dtype])
            group.create_array(name, data=codes, chunks=(min(n_rows, CHUNK_ROWS),))

    @cached_property
    def group(self) -> zarr.Group:
        return zarr.open_group(self.path, mode="r")

    def array(self, name: str, interface: str):
        stored = self.group[name]
        if interface == "dask":
            import dask.array

            return dask.array.from_array(stored[:], stored.chunks)
        return stored if interface == "zarr" else stored[:]
