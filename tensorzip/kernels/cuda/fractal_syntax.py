"""Quadtree fractal maps (Fisher, 1995): the CPU's own functions, compiled so that a CUDA kernel can call them."""

from numba import njit

from tensorzip.kernels.cpu import fractal_syntax as syntax

_for_gpu = njit(inline="always")

pack = _for_gpu(syntax.pack.py_func)
unpack = _for_gpu(syntax.unpack.py_func)
scale_of = _for_gpu(syntax.scale_of.py_func)
turned = _for_gpu(syntax.turned.py_func)
grid_step = _for_gpu(syntax.grid_step.py_func)
domain_place = _for_gpu(syntax.domain_place.py_func)
