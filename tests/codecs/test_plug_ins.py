"""Codecs from other packages, and the examples of docs/plug-ins.md."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_round_trip, assert_same

import tensorzip as tz
from tensorzip.codecs import plug_ins

PAGE = (Path(__file__).parents[2] / "docs" / "plug-ins.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
MODULE = """
from tensorzip.codecs import CompressionResult

class Negated:
    name = "negated"

    def compress(self, array):
        return CompressionResult((-array).tobytes())

    def decompress(self, result, out):
        out[...] = [-value for value in result.encoded_data.cast("q")]
"""
ENTRY_POINTS = """
[tensorzip.codecs]
negated = acme_codecs:Negated
misnamed = acme_codecs:Negated
absent = acme_codecs_that_are_absent:Codec
no-codec = acme_codecs:__name__
"""
ARRAY = np.arange(9, dtype="i8")


@pytest.fixture(autouse=True)
def no_plug_ins(monkeypatch):
    monkeypatch.setattr(plug_ins, "registered", {})
    plug_ins._declared_if_sound.cache_clear()
    yield
    plug_ins._declared_if_sound.cache_clear()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "acme_codecs.py").write_text(MODULE)
    (info := tmp_path / "acme_codecs-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-codecs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    yield info
    sys.modules.pop("acme_codecs", None)


def test_the_examples_run():
    assert len(EXAMPLES[-1].splitlines()) <= 20
    for example in EXAMPLES:
        exec(example, {})
    assert_round_trip(ARRAY, codec="lzma")


def test_an_entry_point_serves_to_write_and_to_read(installed):
    data = tz.compress(ARRAY, codec="negated")
    plug_ins.registered.clear()
    assert_same(tz.decompress(data), ARRAY)
    plug_ins.registered.clear()
    (installed / "entry_points.txt").unlink()
    with pytest.raises(tz.CorruptDataError, match="'negated'; install it"):
        tz.decompress(data)


def test_only_the_plug_in_that_is_named_is_loaded(installed):
    assert_round_trip(ARRAY, codec="zlib")
    with pytest.raises(ValueError, match=r"'negated'.* not 'negate'"):
        tz.compress(ARRAY, codec="negate")
    assert "acme_codecs" not in sys.modules


@pytest.mark.parametrize(
    ("name", "cause"), [("misnamed", "calls itself 'negated'"), ("absent", "No module"), ("no-codec", "TypeError")]
)
def test_a_broken_entry_point(installed, name, cause):
    with pytest.raises(tz.TensorzipError, match=f"'{name}'.*acme-codecs.* is broken.*{cause}"):
        tz.compress(ARRAY, codec=name)


class Scramble:
    def __init__(self, key, name="scramble"):
        self.key, self.name = key, name

    def compress(self, array):
        return tz.codecs.CompressionResult(array ^ self.key)

    def decompress(self, result, out):
        out[...] = np.frombuffer(result.encoded_data, out.dtype) ^ self.key


def test_a_namesake_may_write_only_what_the_first_reads():
    first = tz.compress(ARRAY, codec=Scramble(1))
    assert tz.compress(ARRAY, codec=Scramble(1)) == first
    with pytest.raises(ValueError, match="another codec is named 'scramble'"):
        tz.compress(ARRAY, codec=Scramble(2))
    assert_same(tz.decompress(first), ARRAY)


def test_a_name_is_taken_from_another_codec_only_on_request():
    first = tz.compress(ARRAY, codec=tz.codecs.register(Scramble(1)))
    tz.codecs.register(Scramble(1))
    with pytest.raises(ValueError, match=r"already named 'scramble'.*replace=True"):
        tz.codecs.register(Scramble(2))
    assert_same(tz.decompress(first), ARRAY)
    assert_round_trip(ARRAY, codec=tz.codecs.register(Scramble(2), replace=True))


def test_namesakes_of_an_entry_point(installed):
    for codec in (Scramble(1, "negated"), "negated"):
        with pytest.raises(ValueError, match="another codec is named 'negated', a Negated"):
            tz.compress(ARRAY, codec=codec)
        tz.codecs.register(Scramble(1, "negated"), replace=True)
    plug_ins.registered.clear()
    (installed / "entry_points.txt").write_text(ENTRY_POINTS + "negated = other:Codec")
    with pytest.raises(tz.TensorzipError, match="share the name 'negated'"):
        tz.compress(ARRAY, codec="negated")
