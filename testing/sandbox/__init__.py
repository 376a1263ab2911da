"""Real servers on loopback, for the demo, tests and benchmarks."""
