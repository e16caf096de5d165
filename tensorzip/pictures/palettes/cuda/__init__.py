"""The CUDA twins of the kernels in `training` and `mapping`."""
