"""The timing loop, and what benchmarks build on it. It runs on the workers."""
