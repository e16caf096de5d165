"""From what a file stores to what a viewer shows: whole frames, upright, in 8-bit samples and sRGB."""
