"""Finding the maps of every range in a plane, on the backend that suits it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Gpu, Place
from tensorzip.codecs.fractal import matching, syntax
from tensorzip.common.dtypes import Array

# For each level that has a domain: every range's maps and their errors, when flat and then for each window.
Options = dict[int, tuple[Array, Array]]


@dataclass(frozen=True)
class Searcher:
    """Where the searches for one picture run. `area` is the whole picture's, so that its planes go together."""

    backend: str
    threads: int | None
    place: Place | None
    area: int

    def search(self, plane: Array, half: Array, least_energies: Array) -> Options:
        """Domains come from `half`. A window is searched only for ranges with more than its least energy."""
        given = plane, half, least_energies
        on_gpu, on_cpu = partial(_on_gpu, *given), partial(_on_cpu, *given, self.threads)
        return backends.run(JOB, self.backend, self.place, self.area, on_gpu, on_cpu)


def _levels(half: Array) -> list[int]:
    return [level for level in range(1, syntax.LEVELS) if 2 << level <= min(half.shape)]


def _on_cpu(plane: Array, half: Array, least_energies: Array, threads: int | None) -> Options:
    return {level: _level_on_cpu(plane, half, level, least_energies, threads) for level in _levels(half)}


def _level_on_cpu(
    plane: Array, half: Array, level: int, least_energies: Array, threads: int | None
) -> tuple[Array, Array]:
    (height, width), side = plane.shape, 2 << level
    rows, columns = ((length - side) // (side // 4) + 1 for length in half.shape)
    vectors = min(side, matching.MAX_FEATURE_SIDE) ** 2 // 2 + 1
    domains = np.empty((rows, -(-columns // matching.LANES), vectors, matching.LANES), np.int32)
    shape = height // side, width // side, syntax.WINDOWS + 1
    maps, errors = np.empty(shape, np.int32), np.empty(shape, np.float32)

    def describe(row: int) -> None:
        matching.describe_domains(half, width // 2, level, row, columns, domains[row])

    def match(row: int) -> None:
        matching.search_row(
            plane, half, height, width, level, row * side, least_energies, domains, maps[row], errors[row]
        )

    pool.run(describe, range(rows), rows, threads)
    pool.run(match, range(len(maps)), len(maps), threads)
    return maps, errors


def _on_gpu(plane: Array, half: Array, least_energies: Array, gpu: Gpu) -> Options:
    from tensorzip.codecs.fractal.cuda import matching as cuda_matching

    ranges, domains, least = map(gpu.upload, (plane, half, least_energies))
    found = {level: cuda_matching.search_level(gpu, ranges, domains, level, least) for level in _levels(half)}
    return {level: (gpu.download(maps), gpu.download(errors)) for level, (maps, errors) in found.items()}


def _agrees(gpu: Gpu) -> bool:
    """In noise no two domains are nearly as good as each other, so rounding does not change which is chosen."""
    random, white = np.random.default_rng(0), syntax.WHITE
    plane, half = (random.integers(white, size=shape, dtype=np.int16) for shape in ((8, 24), (4, 12)))
    given = plane, half, np.zeros(syntax.WINDOWS, np.float32)
    (maps, errors), (cpu_maps, cpu_errors) = _on_gpu(*given, gpu)[1], _on_cpu(*given, 1)[1]
    return np.array_equal(maps, cpu_maps) and np.allclose(errors, cpu_errors, rtol=1e-4)


JOB = backends.Job("fractal search", _agrees)
