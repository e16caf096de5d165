"""The CUDA twins of the kernels one folder up."""
