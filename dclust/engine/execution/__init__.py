"""How passes are carried out: Dask's graphs, the placement of blocks, and waiting on a cluster."""
