"""Runs that are killed, frozen or cut off at random: `python -m benchmarks.faults --help`."""
