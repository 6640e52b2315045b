"""One stored array, read and decoded chunk by chunk."""
