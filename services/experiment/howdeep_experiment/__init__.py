"""Stimulus sets and the page that participants see."""
