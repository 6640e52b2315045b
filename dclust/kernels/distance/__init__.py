"""Distances between rows and points, above all by the tiles."""
