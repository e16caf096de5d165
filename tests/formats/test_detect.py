import io
import warnings
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
from formats_support import arrays_of, locate, read
from PIL import Image
from safetensors.numpy import save
from support import assert_same, noise, run_python

from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats.model import Located

PIXELS = noise((4, 5, 3))


def bytes_from(write):
    write(file := io.BytesIO())
    return file.getvalue()


FILES = {
    "safetensors": save({"tensor": PIXELS}),
    "npy": bytes_from(lambda file: np.save(file, PIXELS)),
    "npz": bytes_from(lambda file: np.savez(file, tensor=PIXELS)),
    "image": bytes_from(lambda file: Image.fromarray(PIXELS).save(file, "PNG")),
}


@pytest.mark.parametrize("kind", FILES)
def test_tells_formats_by_content(kind):
    checkpoint = read(FILES[kind])
    assert checkpoint.format == kind
    assert_same(arrays_of(checkpoint)["tensor"], PIXELS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b"<html><head><title>404", "HTML page"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "XML document"),
        (b'{"error": "Repository not found"}', "JSON document.*Repository not found"),
        (b'[{"error": 1}]', "JSON document"),
        (b'{\n "weight_map": {"a"', "damaged JSON"),
        (b"Entry not found", "unknown format.*Entry not found"),
        (bytes(100), "unknown format"),
    ],
)
def test_names_what_is_not_tensors(data, message):
    with pytest.raises(CorruptDataError, match=message):
        read(data)
    assert locate(data) == Located()


def test_limits_an_image_before_decoding_it():
    assert read(FILES["image"], max_bytes=PIXELS.nbytes).format == "image"
    with pytest.raises(LimitError):
        read(FILES["image"][:-30], max_bytes=PIXELS.nbytes - 1)


@pytest.mark.parametrize("kind", ["safetensors", "npy", "npz"])
def test_any_damage_gives_our_errors_and_sound_spans(kind):
    whole = FILES[kind]
    cut = [whole[:length] for length in range(len(whole))]
    flipped = [whole[:i] + bytes([whole[i] ^ bits]) + whole[i + 1 :] for i in range(len(whole)) for bits in (1, 0xFF)]
    for data in cut + flipped:
        with suppress(TensorzipError), warnings.catch_warnings(action="ignore"):
            arrays_of(read(data))
        edges = [0, *(edge for span in locate(data).spans for edge in (span.start, span.stop)), len(data)]
        assert edges == sorted(edges)


def test_safetensors_needs_no_slow_import(tmp_path):
    (tmp_path / "model").write_bytes(save({"a": np.ones(2, ml_dtypes.bfloat16)}))
    code = """
        import sys
        before = set(sys.modules)
        from tensorzip.formats import detect
        with open(sys.argv[1], "rb") as file:
            detect.locate(file), detect.read(file, None, None, None).tensors["a"][...]
        print({"torch", "PIL", "ml_dtypes", "zipfile"} & (set(sys.modules) - before))
    """
    assert run_python(code, tmp_path / "model") == "set()"
