"""Side-by-side timings and load scripts. docs/performance.md has the figures."""
