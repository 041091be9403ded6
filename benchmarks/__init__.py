"""Loads the sidecar, its limits and its peers in turn against real brokers: `python -m benchmarks`."""
