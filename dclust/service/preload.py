"""Importing this makes a process ready to be a worker. `dask worker --preload` takes it."""

from importlib import import_module

from dclust.service.process import importing, reuse_freed_memory

reuse_freed_memory()
with importing():
    for module in ("distributed", "zarr", "dclust.service.submission"):
        import_module(module)
