"""What the fractal cases of scripts/gpu_cases leave out."""

import numpy as np
import pytest
from gpu_cases import same_bits
from gpu_cases.fractal import noise, photo, random_maps
from numba import cuda

import tensorzip as tz
from tensorzip.backend.gpu import Gpu, Place, Resident
from tensorzip.codecs.fractal import search, syntax
from tensorzip.codecs.fractal.block_maps import maps as block_maps
from tensorzip.codecs.fractal.cuda import block_maps as block_maps_twin
from tensorzip.codecs.fractal.cuda import matching, render
from tensorzip.codecs.fractal.decoder import Plane
from tensorzip.fractal import block_average, decode_blocks, encode_blocks


def is_on_gpu(array):
    return hasattr(array, "copy_to_host")


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
@pytest.mark.parametrize("put", [cuda.to_device, np.asarray])
def test_results_are_where_the_arguments_were(backend, put):
    image = put(noise(8, 16))
    maps = encode_blocks(image, backend=backend)
    results = block_average(image, backend=backend), *maps, decode_blocks(*maps, iterations=1, backend=backend)
    assert {type(result) for result in results} == {type(image)}


def test_arrays_on_the_gpu_are_not_downloaded(monkeypatch):
    image = cuda.to_device(noise(8, 16))

    def use():
        block_average(image, backend="cuda")
        decode_blocks(*encode_blocks(image, backend="cuda"), start=image, iterations=1, backend="cuda")

    use()  # The self-checks do download.
    monkeypatch.delattr(Resident, "download")
    use()


def test_an_image_at_an_odd_address_is_read_by_bytes(launches):
    image = cuda.to_device(noise(1, 65)).ravel()[1:].reshape(4, 16)
    assert same_bits(block_average(image, backend="cuda"), block_average(image.copy_to_host()))
    assert launches[-1][1] == "_halve_bytes"


@pytest.mark.parametrize("iterations", [0, 2])
def test_a_start_on_the_gpu_is_left_alone(iterations):
    maps, start = random_maps(8, 24), cuda.to_device(noise(8, 24))
    found = decode_blocks(*maps, start=start, iterations=iterations, backend="cuda")
    assert is_on_gpu(found)
    assert same_bits(found, decode_blocks(*maps, start=noise(8, 24), iterations=iterations))
    assert same_bits(start, noise(8, 24))


@pytest.mark.parametrize("dtypes", [("f4", "i8", "u8"), ("f2", "i2", "u1"), (">f4", "i4", ">i4")])
def test_maps_of_other_types(dtypes):
    maps = [table.astype(dtype) for table, dtype in zip(random_maps(8, 24), dtypes, strict=True)]
    found = decode_blocks(*map(cuda.to_device, maps), iterations=1, backend="cuda")
    assert same_bits(found, decode_blocks(*maps, iterations=1))


def test_a_scale_that_is_only_nearly_too_large_is_decoded():
    maps = random_maps(8, 16)
    maps[0][1, 2] = 8e6
    found = decode_blocks(*map(cuda.to_device, maps), iterations=1, backend="cuda")
    assert same_bits(found, decode_blocks(*maps, iterations=1))


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [(0, 3, np.nan), (0, 0, -np.inf), (0, 1, 1e7), (1, 2, -(2**31)), (2, 6, 1), (2, 7, 2), (2, 0, -1), (2, 1, -1)],
)
def test_bad_blocks_get_the_cpus_message(table, column, value):
    maps = random_maps(8, 16)
    maps[table][1, column] = value
    with pytest.raises(ValueError, match="1 of 8 blocks") as expected:
        decode_blocks(*maps)
    with pytest.raises(ValueError, match="1 of 8 blocks") as found:
        decode_blocks(*map(cuda.to_device, maps), backend="cuda")
    assert str(found.value) == str(expected.value)


@pytest.mark.filterwarnings("error")
def test_flat_domains_get_the_scale_0_and_ties_go_to_the_first():
    image = np.full((8, 24), 77, np.uint8)
    assert same_bits(encode_blocks(image, backend="cuda"), encode_blocks(image))


def test_domains_that_fill_several_tiles(monkeypatch):
    monkeypatch.setattr(block_maps_twin, "_SEARCH_BLOCK", 7)
    image = noise(24, 24)
    assert same_bits(encode_blocks(image, backend="cuda")[2], encode_blocks(image)[2])


@pytest.mark.parametrize(("level", "shape"), [(1, (8, 44)), (2, (20, 28)), (3, (40, 36)), (4, (64, 84))])
def test_each_level_finds_the_cpus_maps(level, shape):
    plane = photo(*shape).astype(np.int16) << syntax.FRACTION_BITS
    plane[:8, :12] = 1000  # Flat ranges and domains.
    half, gpu = plane[::2, ::2].copy(), Gpu(Place())
    least_energies = np.array([1, 1, 1, 1, 1e4, 1e5], np.float32)
    given = gpu.upload(plane), gpu.upload(half), level, gpu.upload(least_energies)
    maps, errors = map(gpu.download, matching.search_level(gpu, *given))
    cpu_maps, cpu_errors = search.Searcher("cpu", 1, None, 0).search(plane, half, least_energies)[level]
    assert maps.any()
    assert np.mean(maps == cpu_maps) > 0.95  # The CPU's features are rounded, which settles near ties another way.
    assert errors.min(-1) == pytest.approx(cpu_errors.min(-1), rel=0.01)


@pytest.mark.parametrize("zoom", [1, 2, 4])
def test_every_turn_and_zoom_gives_the_cpus_plane(zoom, monkeypatch):
    monkeypatch.setattr(render, "_TEAMS", 6)  # Several blocks, the last with idle teams.
    pack, random = syntax.pack.py_func, np.random.default_rng(zoom)
    leaves = [(x, y, 0, random.integers(4081), 0) for x in (16, 18) for y in range(0, 8, 2)]
    for turn, (y, x) in enumerate(4 * np.argwhere(np.ones((2, 4)))):
        leaves.append(
            (x, y, 1, random.integers(4081), pack(2, turn, 7 - turn % 4, 39 - turn % 7 - x // 2, 33 - y // 2))
        )
    plane = Plane.empty((8, 20))._replace(leaves=np.array(leaves, np.int32))
    passes = 1 - zoom // 2
    assert same_bits(plane.iterate_on_gpu(Gpu(Place()), zoom, passes), plane.iterate(zoom, passes=passes))


def test_a_picture_too_small_for_any_domain():
    image = noise(3, 15).reshape(3, 5, 3)
    options = {"bpp": 60, "layout": "HWC"}
    assert tz.fractal.encode(image, **options, backend="cuda") == tz.fractal.encode(image, **options)


def test_a_large_image_tries_only_some_domains(monkeypatch):
    monkeypatch.setattr(block_maps, "_MAX_DOMAINS", 4)
    image = np.random.default_rng(0).integers(256, size=(24, 40), dtype="u1")
    found, expected = (tz.fractal.encode_blocks(image, backend=backend)[2] for backend in ("cuda", "cpu"))
    assert np.array_equal(found, expected)
    assert set((5 * found[:, ::2] + found[:, 1::2]).ravel()) == {0, 4, 8, 12}
