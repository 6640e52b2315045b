"""Scores of a clustering, under scikit-learn's names."""
