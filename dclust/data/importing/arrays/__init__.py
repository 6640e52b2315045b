"""Files of arrays, which keep their shapes: rasters, NetCDF and AnnData."""
