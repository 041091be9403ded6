"""The load test behind `sidecar bench`."""
