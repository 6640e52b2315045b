"""What the small-data algorithms share. They run as one task that holds all rows, or landmarks."""
