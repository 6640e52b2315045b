"""Kernels that read or change each row on its own."""
