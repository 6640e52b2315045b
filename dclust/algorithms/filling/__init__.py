"""Filling the gaps in rows: the estimator, and the statistics that it is fitted from."""
