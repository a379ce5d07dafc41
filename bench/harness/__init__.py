"""What the benchmarks share: the workload, the peers, timing and results."""
