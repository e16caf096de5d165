"""Each row of docs/limits.md: a file past it is refused in little memory, and we never write such a file."""

import functools
import gzip
import io
import json
import struct
import tarfile
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tflite_support
import torch7_support as t7
from caffe_support import field, layer
from formats_support import zip_of
from fuzzing import containers, frames
from PIL import Image
from support import assert_same, noise

import tensorzip as tz
from tensorzip.archive.format import blocks
from tensorzip.archive.verifying import verify
from tensorzip.common import limits, wire
from tensorzip.formats import numpy as numpy_format
from tensorzip.formats import paddle, safetensors
from tensorzip.pictures.png import encoding as png
from tensorzip.tensor import frame

MIB = 1 << 20
MAX_BYTES = 100 * MIB


def a_frame(dtype="|u1", shape=(1,), attributes="", codec=1, data=b"\0"):
    return frames.join([dtype, shape, (), (), attributes, (codec,), b"", data])


def an_archive(index_frame, body=b""):
    return b"\x89TZA\1" + body + index_frame + struct.pack("<Q", 5 + len(body)) + b"\x89TZA"


def index_text(**fields):
    empty = {"frames": [], "tensors": [], "metadata": {}, "base": None, "file": None, "names_all": True}
    return json.dumps(empty | fields).encode()


def nested(depth):
    return functools.reduce(lambda inner, _: {"k": inner}, range(depth), 0)


def record(depth):
    return np.dtype(functools.reduce(lambda inner, _: [("a", inner)], range(depth), "u1"))


def npy(descr="|u1", shape=(), padding=0):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode() + b" " * padding
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def a_safetensors(text):
    return struct.pack("<Q", len(text)) + text.encode()


def tar_member(name, size=0, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def a_png(side, *chunks, depth=8, colour=0):
    seed = containers.png_seed(written(Image.new("L", (1, 1)).save, "PNG"))
    header = b"IHDR" + struct.pack(">IIBB3x", side, side, depth, colour)
    return seed.join([header, *chunks, *seed.parts[1:]])


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def a_checkpoint(make):
    torch = pytest.importorskip("torch")
    return written(lambda file: torch.save(make(torch), file))


def packed(times):
    data = npy() + b"\0"
    for _ in range(times):
        pieces = frames.pieces(["|u1", (len(data),), (), (), "", (1,), b"", data])
        text = index_text(frames=[[list(map(len, pieces))]], file=[0], names_all=False)
        data = an_archive(tz.compress(text, codec="zlib"), b"".join(pieces))
    return data


def t7_chain(depth, key=b"k", beside=b""):
    """Tables inside each other. `beside` is a further pair for each."""
    entry = beside + struct.pack("<ii", 2, len(key)) + key
    return b"".join(struct.pack("<iii", 3, n + 1, 1 + bool(beside)) + entry for n in range(depth)) + bytes(4)


def tflite_sharing(count, inputs):
    """A model whose operators are all one table."""
    pytest.importorskip("ai_edge_litert")
    sketch = tflite_support.Sketch().output(noise(1, "i1")).operator("ADD", [0] * inputs)
    [operator] = sketch.graph.operators
    operator.Pack = functools.cache(operator.Pack)
    sketch.graph.operators *= count
    return bytes(sketch)


def tflite_of(array):
    pytest.importorskip("ai_edge_litert")
    sketch = tflite_support.Sketch().output(noise(1, "i1"))
    sketch.graph.tensors[0].shape = array
    return bytes(sketch)


ONES, HUGE = (1,) * 65, 1 << 30
DEEP = '{"k":' + "[" * 100_000 + "]" * 100_000 + "}"
FOLD, STORED = b"\x17\1\0", b"\1\1\0"
ONE_FLOAT = t7.Storage(np.zeros(1, "f4"))
A_PAIR = struct.pack("<idid", 1, 1, 1, 1)
PADDLE_HEADER = struct.pack("<IIQ", 0, 4, HUGE)

# By the words of the refusal, and then by what is refused.
BOMBS = {
    "max_bytes": {
        "frame": lambda: a_frame(shape=(HUGE,)),
        "npz": lambda: zip_of([("a.npy", npy(shape=(2 * MAX_BYTES,)) + bytes(2 * MAX_BYTES))], zipfile.ZIP_DEFLATED),
        "torch view": lambda: a_checkpoint(lambda torch: torch.ones(1, dtype=torch.cfloat).expand(HUGE).conj()),
        "paddle": lambda: gzip.compress(tar_member("w", 4 * HUGE + 16) + PADDLE_HEADER + bytes(MIB)),
        "torch7 view": lambda: t7.dumps(t7.View(ONE_FLOAT, (HUGE,), (0,))),
        "torch7 zlib": lambda: t7.dumps(t7.compressed(np.zeros(2 * MAX_BYTES, "u1"))),
        "palette": lambda: a_png(10_000, b"PLTE\0\0\0", colour=3),
        "deep png": lambda: a_png(5000, depth=16, colour=2),
        "float image": lambda: b"Pf 10000 10000 -1\n",
    },
    "65 dimensions": {
        "frame": lambda: a_frame(shape=ONES),
        "npy": lambda: npy(shape=ONES),
        "safetensors": lambda: a_safetensors(json.dumps({"a": {"dtype": "U8", "shape": ONES, "data_offsets": [0, 1]}})),
        "torch": lambda: a_checkpoint(lambda torch: torch.ones(ONES)),
        "tflite": lambda: tflite_of(list(ONES)),
        "caffe": lambda: layer("a", "b", field(5, bytes(4)) + field(7, field(1, bytes(ONES)))),
        "torch7": lambda: t7.dumps(t7.View(ONE_FLOAT, ONES, ONES)),
    },
    "more than 100 deep": {
        "attributes": lambda: a_frame(attributes=json.dumps(nested(101))),
        "endless attributes": lambda: a_frame(attributes=DEEP),
        "dtype": lambda: a_frame(dtype=DEEP),
        "npy dtype": lambda: npy(record(34).descr),
        "metadata": lambda: an_archive(tz.compress(index_text(metadata=nested(101)), codec="zlib")),
        "index": lambda: an_archive(tz.compress(DEEP.encode(), codec="zlib")),
        "safetensors": lambda: a_safetensors(DEEP),
        "sharded": lambda: json.dumps({"weight_map": {}, "metadata": nested(101)}).encode(),
    },
    "beyond reason": {
        "torch depth": lambda: a_checkpoint(lambda _: nested(101)),
        "torch lists": lambda: a_checkpoint(lambda _: functools.reduce(lambda half, _: [half, half], range(50), [])),
        "torch strings": lambda: a_checkpoint(lambda _: ["x" * 100_000] * 100_000),
        "torch names": lambda: a_checkpoint(lambda torch: {"x" * 100_000: [torch.ones(1)] * 50_000}),
        "torch7 names": lambda: t7_chain(5000, b"k" * 100, A_PAIR),
    },
    "header, over": {
        "frame": lambda: frame.MAGIC + b"\1" + wire.varints(32 * MIB) + bytes(33 * MIB),
        "npy": lambda: npy(padding=256 << 10),
    },
    "characters in a dtype": {"frame": lambda: a_frame(dtype="{" + " " * MIB + "}")},
    "transforms": {
        "depth": lambda: a_frame(codec=5, data=FOLD * 32 + STORED),
        "count": lambda: a_frame(codec=5, data=functools.reduce(lambda a, _: b"\x14\1\0" + a + a, range(9), STORED)),
        "size": lambda: a_frame(shape=(16 * MIB + 1,), codec=5, data=FOLD + STORED),
    },
    "archive's index, over": {
        "size": lambda: an_archive(a_frame(shape=(256 * MIB + 1,), data=bytes(9 * MIB))),
        "bomb": lambda: an_archive(tz.compress(b"[" + b"[]," * 20 * MIB, codec="zlib")),
    },
    "packed in archives": {"archive": lambda: packed(5)},
    "header claims": {"safetensors": lambda: struct.pack("<Q", 100_000_001) + b"{"},
    "bytes of JSON": {"sharded": lambda: b'{"'.ljust(100_000_001)},
    "shards": {"sharded": lambda: json.dumps({"weight_map": {n: str(n) for n in range(100_001)}}).encode()},
    "file's headers": {
        "npz": lambda: zip_of([(f"{n}.npy", npy(shape=(n,) * 40_000)) for n in range(100)], zipfile.ZIP_DEFLATED)
    },
    "beside the checkpoint's": {"torch": lambda: zip_of([("a/data.pkl", b"]" * 50 * MIB)], zipfile.ZIP_DEFLATED)},
    "a config or a header": {
        "config": lambda: tar_member("w.protobuf", 65_537),
        "name": lambda: gzip.compress(tar_member("w", HUGE, tarfile.GNUTYPE_LONGNAME)),
    },
    "configs and padding": {
        "padding": lambda: gzip.compress(tar_member("a", kind=tarfile.DIRTYPE) + bytes(50 * MIB), 1),
        "members": lambda: gzip.compress(tar_member("a", kind=tarfile.DIRTYPE) * 100_000, 1),
    },
    "Caffe model": {
        "layers": lambda: layer("a", "b") + field(100, b"") * 100_000,
        "blobs": lambda: layer("a", "b", *[b""] * 100_001),
        "names": lambda: layer("a" * 100_000, "b", *[b""] * 50_000),
    },
    "20,000 deep": {"torch7": lambda: t7_chain(20_001)},
    "times over": {"tables": lambda: tflite_sharing(100_000, 1), "vectors": lambda: tflite_sharing(900, 100_000)},
    "pixels": {
        "png": lambda: a_png(13_378),
        "gif": lambda: b"GIF89a" + b"\xff" * 4 + bytes(3) + b"," + bytes(4) + b"\xff" * 4 + b"\0\2\0;",
    },
    "text or colour profile": {"png": lambda: a_png(1, b"iCCPa\0\0" + zlib.compress(bytes(50 * MIB)))},
}
ROWS = [pytest.param(words, make, id=f"{words}: {name}") for words, row in BOMBS.items() for name, make in row.items()]


@pytest.mark.parametrize(("words", "make"), ROWS)
def test_a_file_past_a_limit(words, make):
    file = io.BytesIO(make())
    tracemalloc.start()
    try:
        with pytest.raises(tz.LimitError, match=words):
            tz.load(file, max_bytes=MAX_BYTES)
        assert tracemalloc.get_traced_memory()[1] < 100 * MIB
    finally:
        tracemalloc.stop()


def test_a_fractal_picture_past_its_limit():
    with pytest.raises(tz.LimitError, match="268,435,456 pixels"):
        tz.fractal.decode(a_frame(shape=(8196, 8192), codec=6), scale=2)


def test_info_and_verify_take_max_bytes():
    with pytest.raises(tz.LimitError, match="max_bytes"):
        tz.info(written(np.savez_compressed, a=np.zeros(100)), max_bytes=799)
    with pytest.raises(tz.LimitError, match="max_bytes"):
        verify(io.BytesIO(a_frame(shape=(HUGE,))), max_bytes=MAX_BYTES)


def paddle_tar(*names):
    parameters = paddle.Parameters()
    for name in names:
        parameters.add(paddle.ParameterConfig(name=name, size=1), [[0]])
    return written(parameters.to_tar)


def with_profile(size):
    image = Image.new("L", (1, 1))
    image.info["icc_profile"] = bytes(size)
    return image


WRITES = {
    "metadata": lambda: written(tz.save, {}, metadata=nested(101)),
    "endless metadata": lambda: written(tz.save, {}, metadata=nested(100_000)),
    "nested dtype": lambda: tz.compress(np.zeros(1, record(34))),
    "long dtype": lambda: tz.compress(np.zeros(1, [("a" * MIB, "u1")])),
    "header": lambda: tz.compress(with_profile(24 * MIB)),
    "npy header": lambda: written(numpy_format.write_npy, np.zeros(1, [("a" * (256 << 10), "u1")])),
    "safetensors header": lambda: written(safetensors.write, {"a" * 100_000_000: noise(1)}),
    "paddle name": lambda: paddle_tar("a" * 65_536),
    "paddle framing": lambda: paddle_tar(*map(str, range(4200))),
    "png pixels": lambda: written(png.write, np.broadcast_to(noise(1), (13_378, 13_378)), {}),
    "png profile": lambda: written(png.write, noise((1, 1)), {"icc_profile": "AAAA" * MIB}),
}


@pytest.mark.parametrize("name", WRITES)
def test_what_could_not_be_read_is_not_written(name):
    with pytest.raises(tz.LimitError):
        WRITES[name]()


def test_an_index_past_its_limit_is_not_written(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_INDEX_BYTES", 1000)
    with pytest.raises(tz.LimitError, match="names and metadata"):
        written(tz.save, {"a" * 1000: noise(1)})


def test_what_is_just_within_the_limits_comes_back():
    tensors = {"a" * 5 * MIB: noise((1,) * 64), "b": noise(2, record(33))}  # That name deflates like a bomb.
    with tz.open(io.BytesIO(written(tz.save, tensors, metadata=nested(limits.MAX_NESTING)))) as archive:
        assert archive.metadata == nested(limits.MAX_NESTING)
        for name, array in tensors.items():
            assert_same(archive[name][...], array)
    assert list(tz.load(io.BytesIO(packed(4)))) == ["tensor"]
    assert len(tz.load(io.BytesIO(paddle_tar(*map(str, range(4000)))))) == 4000


@pytest.mark.parametrize("read", [tz.load, tz.info])
def test_a_frame_with_many_names_is_opened_once(read, monkeypatch):
    data, opened = written(tz.save, dict.fromkeys(map(str, range(100)), noise(3))), []
    monkeypatch.setattr(frame, "open_chunk", functools.partial(counted, frame.open_chunk, opened))
    read(io.BytesIO(data))
    assert len(opened) == 2  # The index, and the frame.


def counted(call, calls, *arguments):
    calls.append(arguments)
    return call(*arguments)


def test_the_page_has_the_numbers():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    assert f"{2 * Image.MAX_IMAGE_PIXELS:,}" in page  # Pillow's own, which a new release could change.
