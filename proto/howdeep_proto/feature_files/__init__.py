"""Features of named images: in memory, and as .npz, .h5 and .mat files."""
