"""Giving each pixel an entry of the palette, with or without dithering."""
