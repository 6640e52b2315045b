"""Every call through every interface, beside the best peer. Run `python -m benchmarks.interfaces --help`."""
