"""`dclust export`: a result as a table, a GeoTIFF or a NetCDF file."""
