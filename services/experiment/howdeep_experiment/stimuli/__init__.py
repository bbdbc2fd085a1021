"""From photographs to stimulus sets."""
