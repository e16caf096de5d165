"""Finding numbers in files that no reader explains."""
