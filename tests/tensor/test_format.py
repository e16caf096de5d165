"""docs/format/ is enough to write a decoder, and ours refuses what breaks its rules."""

import io
import json

import numpy as np
import pytest
import reference_decoder
import zstandard
from samples import DTYPES, STRUCTURES, drawing, every_step, photo, structured
from support import CODECS, STEPS, assert_round_trip, assert_same, noise, put_together, take_apart, weights

import tensorzip as tz
from tensorzip.codecs import steps
from tensorzip.codecs.protocol import Chunk
from tensorzip.codecs.tree import Node
from tensorzip.common import dtypes, wire
from tensorzip.tensor import encoding
from tensorzip.tensor.frame import Header


def test_every_codec_step_and_mode(monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 1000)
    array, seen = weights((30, 21), ">f4"), set()
    cases = [(array, tz.compress(array, 2, True, axis=0, codec=codec)) for codec in CODECS]
    for array, data in [*cases, *every_step()]:
        assert_same(reference_decoder.decode(data, seen), array)
        assert_same(tz.decompress(data), array)
    wanted = {"codec": range(1, len(CODECS)), "step": [step.number for step in steps.STEPS], "mode": range(5)}
    assert seen >= {(kind, number) for kind, numbers in wanted.items() for number in numbers}


@pytest.mark.parametrize("quality", [0, 1, 2])
def test_what_the_automatic_choice_writes(quality):
    rng = np.random.default_rng(quality)
    arrays = [photo(91, 93), drawing(), np.array(2.5), np.ones((0, 3))]
    arrays += [
        structured(rng, name, (19, 23), DTYPES[i]) for name in STRUCTURES for i in rng.choice(len(DTYPES), size=4)
    ]
    for array in arrays:
        assert_same(reference_decoder.decode(tz.compress(array, quality)), array)


def node(step, *numbers):
    return wire.varints(step.number, len(wire.varints(*numbers)), *numbers)


def stored(*symbols):
    return wire.varints(STEPS["stored"].number, len(symbols)) + bytes(symbols)


def forged(tree, size=4):
    return put_together(Header(np.dtype("u1"), (size,), (size,)), [Chunk(5, tree, b"")])


FOUR = stored(0, 1, 2, 3)
MALFORMED = {
    "no nodes": b"",
    "a child too few": node(STEPS["order"]),
    "a child too many": FOUR + FOUR,
    "a parameter too many": node(STEPS["zigzag"], 0, 0) + FOUR,
    "a parameter where there are none": node(STEPS["order"], 0) + FOUR,
    "bytes after a zstd frame": b"".join(Node(STEPS["zstd"], zstandard.compress(bytes(4)) + b"more").pieces()),
    "a parameter too few": node(STEPS["range"], 1, 0) + FOUR,
    "a range that widens": node(STEPS["range"], 2, 0, 1) + stored(*range(8)),
    "an index past the table": node(STEPS["dictionary"], 1, 3) + stored(7, 8, 9) + FOUR,
    "a bit past the end": node(STEPS["sparse"], 0) + stored(0x10) + stored(1),
    "no stride": node(STEPS["difference"], 0) + FOUR,
    "a stride past the end": node(STEPS["difference"], 5) + FOUR,
    "unequal channels": node(STEPS["channels"], 3) + FOUR,
    "colour in two channels": node(STEPS["colour"], 2, 2) + FOUR,
    "an area that wraps": node(STEPS["median"], 2**63 + 1, 4) + FOUR,
    "a plane that is mostly margin": node(STEPS["median"], 1, 4) + FOUR,
    "no fields": node(STEPS["fields"], 0),
    "a row that does not divide": node(STEPS["fields"], 1, 1, 3) + FOUR,
    "a field of no words": node(STEPS["fields"], 2, 1, 1, 1, 0) + FOUR + stored(),
    "taps with no weights": node(STEPS["taps"], 256, 2, 0) + FOUR,
    "a far tap that is near": node(STEPS["taps"], 256, 2, 1, 3, *[0] * 8) + FOUR,
    "a slice that is all": node(STEPS["slices"], 4) + FOUR + stored(),
    "a lattice of bytes": node(STEPS["scaled"], 4, *[0] * 16) + FOUR + FOUR,
    "fixed-point bytes": node(STEPS["fixed"], 1, *[0] * 16) + FOUR,
    "bins of bytes": node(STEPS["bins"], *[0] * 10) + FOUR,
    "decimal bytes": node(STEPS["decimal"], 1) + FOUR + FOUR,
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_tree(name):
    with pytest.raises(tz.CorruptDataError):
        tz.decompress(forged(MALFORMED[name]))


@pytest.mark.parametrize("read", [tz.decompress, tz.info])
def test_an_unknown_step_is_refused_by_name(read):
    with pytest.raises(tz.CorruptDataError, match="transform number 99"):
        read(forged(wire.varints(99, 0)))


@pytest.mark.parametrize("codec", ["auto", "transforms"])
def test_a_tree_too_deep_to_read_is_never_written(codec):
    """Each of many common values among noise is worth a sparse step of its own."""
    rng, size = np.random.default_rng(0), 256 * 512 * 4
    ranks = rng.geometric(0.055, size)
    words = np.where(ranks < 36, noise(36, "u4")[ranks % 36], noise(size, "u4", seed=1))
    assert len(assert_round_trip(words.view("f4").reshape(256, 512, 4), codec=codec)) < words.nbytes + 200


def test_the_writer_and_the_reader_agree_on_the_limits(monkeypatch):
    array = np.zeros(64, "u4")
    leaf = Node(STEPS["stored"], array.tobytes())

    def chain(depth):
        return Node(STEPS["order"], b"", chain(depth - 1)) if depth > 1 else leaf

    def bush(nodes):
        if nodes <= 2:
            return chain(nodes)
        return Node(STEPS["decimal"], b"\0", bush((nodes - 1) // 2), bush(nodes // 2))

    def check(tree, is_allowed):
        def framed(data):
            return put_together(Header(array.dtype, (64,), (64,)), [Chunk(5, data, b"")])

        data = steps.serialize(tree, array)
        assert (data == b"".join(tree.pieces())) == is_allowed
        assert_same(tz.decompress(framed(data)), array)
        if not is_allowed:
            with pytest.raises(tz.LimitError):
                tz.decompress(framed(b"".join(tree.pieces())))

    for extra in (0, 1):
        check(chain(steps.MAX_DEPTH + extra), not extra)
        check(bush(steps.MAX_NODES + extra), not extra)
    monkeypatch.setattr(steps, "MAX_CHUNK_BYTES", array.nbytes - 1)
    check(chain(1), True)
    check(chain(2), False)


@pytest.mark.parametrize("codec", CODECS[1:])
def test_ancillary_data_where_a_codec_has_none(codec):
    header, [chunk] = take_apart(tz.compress(weights(99), codec=codec))
    with pytest.raises(tz.CorruptDataError, match="ancillary"):
        tz.decompress(put_together(header, [chunk._replace(ancillary_data=b"?")]))


@pytest.mark.parametrize("text", ["|f4", ">V8", "<u1", "<i04"])
def test_a_dtype_has_one_spelling(text):
    with pytest.raises(tz.CorruptDataError, match="unknown dtype"):
        dtypes.from_text(text)


@pytest.mark.parametrize("changes", [{"base": None}, {"names_all": False}, {"frames": [[[18, 12], "w", [7]]]}])
def test_an_index_that_contradicts_itself(changes):
    frame = tz.compress(np.zeros(5, "u1"))
    fields = {"frames": [[[18, 12], "w", [None]]], "tensors": [["w", 0, False]], "metadata": {}, "base": "old"}
    fields |= {"file": None, "names_all": True}

    def load(fields):
        index = tz.compress(json.dumps(fields).encode())
        data = b"\x89TZA\x01" + frame + index + (5 + len(frame)).to_bytes(8, "little") + b"\x89TZA"
        return tz.load(io.BytesIO(data), base={"w": np.ones(5, "u1")})

    assert_same(load(fields)["w"], np.zeros(5, "u1"))
    with pytest.raises(tz.CorruptDataError, match="index"):
        load(fields | changes)
