"""Real services for tests and benchmarks. Each is a context manager on free loopback ports."""
