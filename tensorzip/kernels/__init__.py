"""The means to write kernels, which are loops over arrays that know nothing of files, frames or frameworks.

A kernel is written in `language`, and marked by one of `decorators`. `compiler/` has Numba turn it into object code,
which `runtime/` finds and loads. The kernels themselves lie with their subjects.
"""

from collections.abc import Callable

# Each is called with a kernel's name just before that kernel is compiled, which takes a few seconds.
compile_listeners: list[Callable[[str], None]] = []
