"""Timings beside the peers. `python -m benchmarks` runs them all and rewrites docs/benchmarks.md."""
