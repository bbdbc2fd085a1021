"""Image files: finding, decoding and recognising them."""
