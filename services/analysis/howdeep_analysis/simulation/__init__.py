"""Simulated observers, and the power of a study."""
