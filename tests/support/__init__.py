"""Real servers and a raw client, shared by the tests and the benchmarks."""
