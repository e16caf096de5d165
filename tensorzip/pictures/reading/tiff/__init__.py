"""TIFF files: choosing the pages, checking them, and decoding them."""
