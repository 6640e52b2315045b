"""Importing this makes a process ready to be a worker. `dask worker --preload` takes it."""

from dclust.service.workers.processes import importing, reuse_freed_memory

reuse_freed_memory()
with importing():
    import distributed  # noqa: F401
    import numpy as np
    import zarr  # noqa: F401

    import dclust.service.submission  # noqa: F401
    from dclust.kernels.rows.random import uniform_at

    uniform_at(np.arange(1), 0)  # the first kernel to be called sets Numba up
