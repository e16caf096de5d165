"""Quadtree fractal maps (Fisher, 1995): the CPU's own functions, compiled so that a CUDA kernel can call them."""

from tensorzip.kernels.cpu import fractal_syntax as syntax
from tensorzip.kernels.cuda.support import arithmetic

pack = arithmetic(syntax.pack.py_func)
unpack = arithmetic(syntax.unpack.py_func)
scale_of = arithmetic(syntax.scale_of.py_func)
turned = arithmetic(syntax.turned.py_func)
grid_step = arithmetic(syntax.grid_step.py_func)
domain_place = arithmetic(syntax.domain_place.py_func)
