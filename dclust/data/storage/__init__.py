"""Paths and URLs, and the objects that lie under them."""
