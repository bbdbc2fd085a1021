"""Which networks there are, with their layers and weights."""
