"""Numba kernels: loops over arrays that know nothing of files, frames or frameworks.

Importing this package, `cpu` or `cuda` does not import Numba; using one of their modules does.
"""

from collections.abc import Callable

# Each is called with a kernel's name just before that kernel is compiled, which takes a few seconds.
compile_listeners: list[Callable[[str], None]] = []
