import pytest
from support import run_python

import tensorzip as tz
from tensorzip import backend
from tensorzip.kernels import cpu, cuda


@pytest.mark.parametrize(
    ("argument", "variable", "expected"),
    [("auto", "", cpu), ("cpu", "", cpu), ("cuda", "", cuda), ("auto", "cuda", cuda), ("cpu", "cuda", cpu)],
)
def test_the_choice_where_there_is_a_gpu(monkeypatch, argument, variable, expected):
    monkeypatch.setattr(backend, "_cuda_problem", lambda: None)
    monkeypatch.setenv("TENSORZIP_BACKEND", variable)
    assert backend.choose(argument) is expected


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("TENSORZIP_BACKEND", "gpu")
    with pytest.raises(ValueError, match="TENSORZIP_BACKEND"):
        tz.compress([1])


def test_a_missing_twin_is_a_missing_attribute():
    assert not hasattr(cuda, "no_such_kernel")


def test_cuda_without_a_gpu_is_refused():
    code = """
        import tensorzip as tz
        for call in (tz.compress, tz.sub_filter, tz.decompress, tz.CompressedTensor, tz.CompressedTensor.from_bytes):
            try:
                call(tz.compress([1]), backend="cuda")
            except tz.BackendError as error:
                print(error)
    """
    assert run_python(code, NUMBA_DISABLE_CUDA=1, NUMBA_ENABLE_CUDASIM=0).count("no usable NVIDIA GPU") == 5


def test_cuda_twins_in_the_simulator():
    code = """
        import tensorzip as tz
        from support import assert_same, noise, sub_filter_oracle
        from tensorzip.kernels.cuda import sub_filter as twin

        # Small blocks keep the simulator quick, and let tiny inputs need several levels of tiles.
        twin._BLOCK, twin._WARP, twin._SHORT_AXIS, twin._ENOUGH_COLUMNS = 8, 4, 3, 12
        cases = [
            ((5, 3, 2), "u1"),  # A short axis.
            ((2, 5, 7), "f4"),  # Many columns.
            ((2, 7, 1), "u2"),  # One tile.
            ((1, 70, 1), "u1"),  # Tiles of tiles.
            ((2, 9, 3), "u8"),  # Tiles that do not fill a block.
            ((2, 7, 5), ">i2"),  # Several tiles across.
        ]
        for shape, dtype in cases:
            array = noise(shape, dtype)
            expected = sub_filter_oracle(array, 1)
            assert_same(tz.sub_filter(array, 1, backend="cuda"), expected)
            assert_same(tz.inverse_sub_filter(expected, 1, backend="cuda"), array)
        data = tz.compress(array, 1, True, codec="zlib", backend="cuda")
        assert_same(tz.decompress(data, backend="cuda"), array)
        print(data == tz.compress(array, 1, True, codec="zlib", backend="cpu"))
    """
    assert run_python(code, NUMBA_ENABLE_CUDASIM=1) == "True"
