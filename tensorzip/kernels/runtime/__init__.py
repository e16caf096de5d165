"""Finding a kernel's object code, checking it and loading it. Nothing here imports Numba."""
