"""CSV, Parquet and .npy files to Zarr, a batch at a time."""
