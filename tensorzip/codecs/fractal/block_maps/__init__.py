"""The three-array fractal codec, with a scale, an offset and a domain for each block."""
