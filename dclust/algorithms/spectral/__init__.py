"""Spectral clustering and kernel k-means."""
