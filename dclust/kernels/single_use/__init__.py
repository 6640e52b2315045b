"""Kernels that serve one algorithm or one metric each."""
