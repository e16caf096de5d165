"""The CUDA twins of the fractal kernels."""
