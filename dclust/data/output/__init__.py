"""Writing Zarr: results, and new stores."""
