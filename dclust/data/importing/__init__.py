"""`dclust import`: tables, rasters, NetCDF and AnnData files to a Zarr store, a piece at a time."""
