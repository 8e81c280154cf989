"""Fast, reproducible matrix multiplication on any GPU and on the CPU."""
