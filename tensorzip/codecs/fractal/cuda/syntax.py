"""Quadtree fractal maps (Fisher, 1995): the CPU's own functions, compiled so that a CUDA kernel can call them."""

from tensorzip.codecs.fractal import syntax
from tensorzip.kernels.cuda.support import arithmetic
from tensorzip.kernels.decorators import interpreted

pack = arithmetic(interpreted(syntax.pack))
unpack = arithmetic(interpreted(syntax.unpack))
scale_of = arithmetic(interpreted(syntax.scale_of))
turned = arithmetic(interpreted(syntax.turned))
grid_step = arithmetic(interpreted(syntax.grid_step))
domain_place = arithmetic(interpreted(syntax.domain_place))
