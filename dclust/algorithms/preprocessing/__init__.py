"""Transforms of single features or rows: scaling, clipping, logarithms and normalising."""
