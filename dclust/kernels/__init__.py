"""Numba kernels. Each is serial and releases the GIL; Dask supplies the threads."""
