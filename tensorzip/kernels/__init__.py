"""Numba kernels: loops over arrays that know nothing of files, frames or frameworks.

`cpu/` is written in `language`. `compiler/` has Numba turn it into object code, which `runtime/` loads.
"""

from collections.abc import Callable

# Each is called with a kernel's name just before that kernel is compiled, which takes a few seconds.
compile_listeners: list[Callable[[str], None]] = []
