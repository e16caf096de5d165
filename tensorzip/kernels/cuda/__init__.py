"""What CUDA kernels share: their decorators, and their cache."""
