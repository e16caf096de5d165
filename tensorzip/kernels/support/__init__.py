"""What the CPU kernels are written in: decorators, a disk cache, pointers, SIMD vectors and bit operations."""
