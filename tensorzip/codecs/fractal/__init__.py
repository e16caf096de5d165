"""Fractal image coding: a picture as the fixed point of maps from itself to itself."""
