"""`derive`: arrays that are computed from others, a block at a time."""
