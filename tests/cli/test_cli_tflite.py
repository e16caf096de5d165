"""`tensorzip tflite`, and the other commands on a model."""

from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from support import run_python
from tflite_support import Sketch, few_values, needs_extra, real, spec_text

import tensorzip as tz
from tensorzip.formats.tflite import compress_model

ALL = "--no-optimized-kernels"


@pytest.fixture
def model(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.tflite").write_bytes(data := real(shared, "micro_speech_quantized"))
    return data


@needs_extra
def test_the_table_and_the_file(model):
    status, out, [warning] = run("tflite", "in.tflite", "-o", "out.tflite", "--bits", 4, "--sparsity", 0.25, ALL)
    assert (status, "Xtensa Vision kernels" in warning) == (0, True)
    text = out.decode()
    expected = compress_model(model, bits=4, sparsity=0.25, optimized_kernels=False)
    assert Path("out.tflite").read_bytes() == expected.data
    header, *rows, sizes, arena = text.splitlines()
    assert header.split() == ["tensor", "dtype", "shape", "method", "bytes", "stored", "error", "name"]
    assert len(rows) == len(expected.tensors)
    assert all(part in rows[3] for part in ("0.7", "16,000", expected.tensors[3].method, "%", "fc_weights"))
    assert sizes.startswith(f"18,800 -> {len(expected.data):,} bytes")
    assert sizes.endswith("lossy")
    assert f"{expected.extra_arena_bytes:,} more bytes of arena" in arena


@needs_extra
def test_in_a_pipe_the_table_goes_to_stderr_and_names_stay_text():
    data = bytes(Sketch().output(few_values(999, "float32"), "\x1b[2J\n"))
    status, out, errors = run("tflite", "-", stdin=data)
    assert (status, out) == (0, compress_model(data).data)
    assert errors[1].endswith(r"\x1b[2J\n")


@needs_extra
def test_a_spec_is_obeyed_even_if_it_does_not_pay(model):
    Path("spec.yaml").write_text(spec_text({8: "pruning:"}))
    status, out, errors = run("tflite", "in.tflite", "-o", "out.tflite", "--spec", "spec.yaml", ALL)
    [warning] = [line for line in errors if "kernels" not in line]
    assert status == 0
    assert "makes the model larger" in warning
    assert b"pruning" in out


@needs_extra
def test_mistakes(model):
    Path("cut.tflite").write_bytes(model[:9000])
    Path("page.tflite").write_text("<!doctype html>")
    assert "cut short" in fail("tflite", "cut.tflite", "-o", "out")
    assert "not a TensorFlow Lite model: this is an HTML page" in fail("tflite", "page.tflite", "-o", "out")
    assert "never overwritten" in fail("tflite", "in.tflite", "-fo", "in.tflite")
    assert "already exists" in fail("tflite", "in.tflite", "-o", "cut.tflite")
    assert "none.yaml: No such file" in fail("tflite", "in.tflite", "-o", "out", "--spec", "none.yaml")
    assert "-o" in fail("tflite", "in.tflite", status=2)
    assert "--bits" in fail("tflite", "in.tflite", "-o", "out", "--bits", 8, status=2)
    assert "from 0 to 1" in fail("tflite", "in.tflite", "-o", "out", "--sparsity", 50, status=2)


@needs_extra
def test_an_archive_of_a_model_restores_it_and_loads(model):
    succeed("compress", "in.tflite")
    assert succeed("decompress", "in.tflite.tzip", "-c") == model
    assert tz.load("in.tflite")["first_weights/read"].shape == (1, 10, 8, 8)
    np.testing.assert_equal(tz.load("in.tflite.tzip"), tz.load("in.tflite"))
    assert b"tflite, 5 tensors" in succeed("info", "in.tflite")


@pytest.mark.parametrize("package", ["ai_edge_litert", "flatbuffers"])
def test_without_the_extra(model, package):
    code = """
        import sys
        sys.modules[sys.argv[1]], sys.stderr = None, sys.stdout
        from tensorzip.cli import main
        assert main(["tflite", "in.tflite", "-o", "out"]) == 1
    """
    [line] = run_python(code, package).splitlines()
    assert line.endswith("pip install ai-edge-litert flatbuffers pyyaml")


def test_other_formats_import_none_of_this():
    code = """
        import sys
        import tensorzip.archive.loading
        print(*(name for name in sys.modules if any(word in name for word in ("tflite", "flatbuffers", "yaml"))))
    """
    assert run_python(code) == ""


@needs_extra
@pytest.mark.parametrize("options", [(), ("--optimized-kernels",)], ids=str)
def test_the_default_is_safe_and_says_what_it_left(model, options):
    status, out, errors = run("tflite", "in.tflite", "-o", "out.tflite", *options)
    assert (status, errors, Path("out.tflite").read_bytes()) == (0, [], model)
    *rows, spared, advice = out.decode().splitlines()
    [row] = [row for row in rows if "needed before it is decoded by Xtensa Vision" in row]
    assert "fc_weights" in row
    assert spared.startswith("16,000 bytes")
    assert ALL in advice


@needs_extra
def test_a_spec_that_is_not_safe_is_refused(model):
    Path("spec.yaml").write_text(spec_text({7: "huffman:"}))
    assert ALL in fail("tflite", "in.tflite", "-o", "out.tflite", "--spec", "spec.yaml")
    assert not Path("out.tflite").exists()
