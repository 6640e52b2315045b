"""Portable vector instructions for Numba."""
