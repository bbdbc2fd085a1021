"""Draws the demo's stimuli."""
