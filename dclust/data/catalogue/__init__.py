"""The arrays of a store or of an xarray object, and what their values and coordinates mean."""
