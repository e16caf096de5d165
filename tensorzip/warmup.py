"""Compiling every CPU kernel into the cache, ahead of its first use."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tensorzip import threads
from tensorzip.errors import TensorzipError
from tensorzip.kernels import compile_listeners, cpu, signatures
from tensorzip.kernels.support import cache


class Outcome(NamedTuple):
    folder: Path
    compiled: int
    found: int  # In the cache already.


def compile_all(processes: int | None) -> Outcome:
    """Numba compiles one function at a time, so this takes processes and not threads."""
    folder = cache.writable_folder()
    if folder is None:
        places = " or ".join(str(folder.parent) for folder in cache.folders())
        raise TensorzipError(f"compiled kernels cannot be written to {places}; set TENSORZIP_CACHE_DIR to a folder")
    rows = [row for row in signatures.ROWS if row.kernel != "crc.crc32" or cpu.crc.IS_FASTER]  # Or it cannot compile.
    pool = ProcessPoolExecutor(min(processes or threads.default_count(), 8), multiprocessing.get_context("spawn"))
    try:
        compiled = sum(pool.map(_compile, rows))
    finally:
        pool.shutdown(cancel_futures=True)
    return Outcome(folder, compiled, sum(len(row.choices.split()) for row in rows) - compiled)


def _compile(row: signatures.Row) -> int:
    module, name = row.kernel.split(".")
    compiled: list[str] = []
    compile_listeners[:] = [compiled.append]
    for signature in row.signatures():
        getattr(getattr(cpu, module), name).compile(signature)
    return len(compiled)
