"""The parts of `bench.proxies`."""
