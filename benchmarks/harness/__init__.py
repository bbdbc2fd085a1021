"""Servers, generated inputs and timing, for benchmarks and tests alike."""
