"""Benchmarks. Each module prints its figures, and exits 1 if one misses its target."""
