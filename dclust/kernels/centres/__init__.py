"""Nearest centres, their members' sums, and seeds."""
