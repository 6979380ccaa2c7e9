"""The timing loop, the benchmarks, and the worker that runs them."""
