"""Floats within an error bound: a lattice, around zero or around what a wavelet predicts, and exceptions."""
