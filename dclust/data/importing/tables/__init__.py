"""Files of rows, which become the array `data` and the columns beside it: CSV, Parquet and .npy."""
