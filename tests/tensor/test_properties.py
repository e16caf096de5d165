"""What must hold for any tensor and any options: nothing is lost, and no damage goes unnoticed."""

import io
from unittest import mock

import numpy as np
import pytest
import reference_archive
import reference_decoder
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from samples import DTYPES, SHAPES, STRUCTURES, structured
from support import CODECS, assert_same

import tensorzip as tz
from tensorzip.common import dtypes
from tensorzip.tensor import encoding


def seeded(examples):
    """The same examples on every run, however long a kernel takes to compile."""
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


ANY_SHAPE = hnp.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=5) | st.sampled_from(SHAPES)
SMALL_SHAPE = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=12)
QUALITY = st.integers(0, 2)
CHUNK_BYTES = st.sampled_from([encoding.CHUNK_BYTES, 20_000, 3000, 256])


def chunks_of(nbytes):
    return mock.patch.object(encoding, "CHUNK_BYTES", nbytes)


@st.composite
def tensors(draw, shapes=ANY_SHAPE):
    shape, dtype, structure = draw(shapes), draw(st.sampled_from(DTYPES)), draw(st.sampled_from(list(STRUCTURES)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    return np.empty(shape, dtype) if 0 in shape else structured(rng, structure, shape or (1,), dtype).reshape(shape)


@st.composite
def laid_out(draw, array):
    """The same tensor with its axes in any order in memory, each forward or back, with gaps, and maybe unaligned."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, -1, 2])) for _ in order]
    room = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    memory = np.zeros(np.prod(room, dtype=int) * array.itemsize + 1, "u1")
    whole = np.ndarray(room, array.dtype, memory, offset=draw(st.integers(0, 1)))
    view = whole[*(slice(None, None, step) for step in steps), ...].transpose(np.argsort(order).tolist())
    dtypes.opaque(view)[...] = dtypes.opaque(array)
    return view


@st.composite
def options_for(draw, array):
    layouts = {2: ["HW"], 3: ["HWC", "CHW", "NHW"], 4: ["NHWC", "NCHW"]}.get(array.ndim, [])
    return {
        "quality": draw(QUALITY),
        "apply_sub_filter": draw(st.sampled_from([False, False, True])),
        "axis": draw(st.integers(-array.ndim, array.ndim - 1)) if array.ndim else -1,
        "codec": draw(st.just("auto") | st.sampled_from(CODECS)),
        "layout": draw(st.sampled_from([None, *layouts])),
    }


@st.composite
def frames(draw, shapes=ANY_SHAPE):
    """A tensor and its frame."""
    array = draw(tensors(shapes))
    with chunks_of(draw(CHUNK_BYTES)):
        return array, tz.compress(array, **draw(options_for(array)))


@st.composite
def archives(draw):
    """Tensors of which some may be equal, metadata, maybe a base that some are near to, and their archive."""
    choices = draw(st.lists(tensors(SMALL_SHAPE), min_size=1, max_size=3))
    named = draw(st.dictionaries(st.text(max_size=4), st.sampled_from(choices), max_size=4))
    metadata = draw(st.dictionaries(st.text(max_size=4), st.none() | st.integers() | st.text(max_size=4), max_size=2))
    base = {name: draw(changed(array)) for name, array in named.items()} if draw(st.booleans()) else None
    with chunks_of(draw(CHUNK_BYTES)):
        tz.save(file := io.BytesIO(), named, quality=draw(QUALITY), metadata=metadata, base=base)
    return named, metadata, base, file.getvalue()


@st.composite
def changed(draw, array):
    data = np.frombuffer(array.tobytes(), "u1").copy()
    data[draw(st.slices(len(data)))] += draw(st.integers(0, 255))
    return np.ndarray(array.shape, array.dtype, data)


@st.composite
def damaged(draw, data):
    """With one bit flipped, or cut short."""
    at = draw(st.integers(0, len(data) - 1))
    flipped = st.integers(0, 7).map(lambda bit: data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
    return draw(flipped | st.just(data[:at]))


@seeded(600)
@given(frames(), st.integers(1, 4))
def test_a_frame_gives_back_its_tensor(frame, threads):
    array, data = frame
    assert_same(tz.decompress(data, threads=threads), array)


@seeded(150)
@given(frames(SMALL_SHAPE))
def test_the_reference_decoder_reads_any_frame(frame):
    array, data = frame
    assert_same(reference_decoder.decode(data), array)


@seeded(200)
@given(tensors(), CHUNK_BYTES, st.integers(2, 8), st.data())
def test_the_bytes_depend_on_neither_strides_nor_threads(array, chunk_bytes, threads, data):
    options, view = data.draw(options_for(array)), data.draw(laid_out(array))
    with chunks_of(chunk_bytes):
        same_bytes = tz.compress(view, threads=threads, **options) == tz.compress(array, threads=1, **options)
    assert same_bytes


@seeded(200)
@given(frames(), st.data())
def test_indexing_gives_what_numpy_does(frame, data):
    array, stored = frame[0], tz.CompressedTensor.from_bytes(frame[1])
    indices = hnp.basic_indices(array.shape, allow_newaxis=True)
    if array.size and array.ndim:
        indices |= hnp.integer_array_indices(array.shape)
    index = data.draw(indices)
    assert_same(stored[index], array[index])


@seeded(150)
@given(archives(), st.integers(1, 4))
def test_an_archive_gives_back_its_tensors_in_order(archive, threads):
    named, metadata, base, data = archive
    loaded, by_reference = tz.load(io.BytesIO(data), base=base, threads=threads), reference_archive.decode(data, base)
    with tz.open(io.BytesIO(data), base=base) as opened:
        assert list(loaded) == list(opened) == list(by_reference.tensors) == list(named)
        assert opened.metadata == by_reference.metadata == metadata
        for name, array in named.items():
            for found in loaded[name], opened[name].decompress(), by_reference.tensors[name]:
                assert_same(found, array)


@seeded(100)
@given(frames(SMALL_SHAPE), st.data())
def test_damage_to_a_frame_is_noticed(frame, data):
    for broken in data.draw(st.lists(damaged(frame[1]), min_size=8, max_size=8)):
        with pytest.raises(tz.TensorzipError):
            tz.decompress(broken)


@seeded(100)
@given(archives(), st.data())
def test_damage_to_an_archive_is_noticed(archive, data):
    *_, base, whole = archive
    for broken in data.draw(st.lists(damaged(whole), min_size=8, max_size=8)):
        with pytest.raises(tz.TensorzipError):
            tz.load(io.BytesIO(broken), base=base)
