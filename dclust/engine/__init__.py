"""Passes over blocks of rows, and the driver that runs them."""
