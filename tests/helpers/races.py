"""Calls on memory that another thread keeps changing. They run in a process of their own, which a fault may abort."""

import contextlib
import io
import sys
import threading
import time

import numpy as np
from golden.inputs import make_photo
from PIL import Image
from support import noise, weights

import tensorzip as tz

ROUNDS = 25


@contextlib.contextmanager
def changing(old, new):
    """An array whose first half goes back and forth between two sets of values."""
    live, half, stop = old.copy(), len(old) // 2, threading.Event()

    def change():
        while not stop.is_set():
            for values in new, old:
                live[:half] = values[:half]
                time.sleep(1e-5)

    sys.setswitchinterval(1e-4)
    (thread := threading.Thread(target=change)).start()
    try:
        yield live
    finally:
        stop.set()
        thread.join()


def assert_was_held(found, old, new):
    found, old, new = (each.view(f"u{each.itemsize}") for each in (found, old, new))
    assert np.array_equal(found[len(old) // 2 :], old[len(old) // 2 :]), "the half that nobody touched is wrong"
    assert ((found == old) | (found == new)).all(), "a word is one that the memory never held"


def pairs():
    waves = np.add.outer(np.sin(np.arange(300) / 31), np.sin(np.arange(301) / 43)).astype("f4")
    yield waves, 100 * waves[::-1] + weights(waves.shape)
    yield np.where(np.arange(70_001) % 97, 0, weights(70_001)), weights(70_001, seed=1)
    yield noise(60_000, "u8") % 5, noise(60_000, "u8", 1) % 10**6
    yield make_photo(200, 300), noise((200, 300, 3))
    yield np.round(weights(50_000, "f8"), 3), weights(50_000, "f8", 1)
    for dtype in "bfloat16", "f4", "f2":
        yield weights(100_099, dtype), weights(100_099, dtype, 1)


def compressing():
    for old, new in pairs():
        with changing(old, new) as live:
            for number in range(ROUNDS):
                options = ({}, {"quality": 0}, {"codec": "zstd"}, {"apply_sub_filter": True}, {})[number % 5]
                assert_was_held(tz.decompress(tz.compress(live, **options)), old, new)


def bounding():
    old, new = next(pairs())
    with changing(old, new) as live:
        for _ in range(4 * ROUNDS):
            found = tz.decompress(tz.compress(live, abs_error=0.01))
            assert np.minimum(abs(found - old), abs(found - new)).max() <= 0.01


def saving_deltas():
    for old, new in pairs():
        with changing(old, new) as live:
            for _ in range(ROUNDS // 3):
                tz.save(file := io.BytesIO(), {"a": live}, base={"a": old})
                assert_was_held(tz.load(file, base={"a": old})["a"], old, new)


def changing_the_base():
    """A base that differs from the one that was read is refused, and never gives other values."""
    old, new, tuned = weights(200_000), weights(200_000, seed=1), weights(200_000) * np.float32(1.0001)
    tz.save(sound := io.BytesIO(), {"a": tuned}, base={"a": old})
    with changing(old, new) as live:
        for _ in range(4 * ROUNDS):
            tz.save(file := io.BytesIO(), {"a": tuned}, base={"a": live})
            for delta, base in (file, old), (sound, live):
                with contextlib.suppress(tz.TensorzipError):
                    assert np.array_equal(tz.load(delta, base={"a": base})["a"], tuned)


def saving_twins():
    """A tensor that was equal to another only for a moment must not stand in for it."""
    old, new = np.zeros(400_000, "f4"), weights(400_000)
    new[:2000] = 0
    with changing(old, new) as live:
        for number in range(4 * ROUNDS):
            tensors = {"live": live, "still": old}
            tz.save(file := io.BytesIO(), tensors if number % 2 else iter(tensors.items()))
            found = tz.load(file)
            assert not found["still"].any()
            assert_was_held(found["live"], old, new)


def writing_png():
    old, new = np.tile(make_photo(200, 300), (9, 1, 1)), noise((1800, 300, 3))
    with changing(old, new) as live:
        for number in range(ROUNDS // 2):
            assert_was_held(np.asarray(Image.open(io.BytesIO(tz.to_png(live, number % 3)))), old, new)


def losing_information():
    old, new = np.zeros((200, 300, 4), "u1") + noise((200, 1, 1)) // 64, noise((200, 300, 4))
    with changing(old, new) as live:
        for number in range(2 * ROUNDS):
            result = tz.quantize(live, 16, method=("kmeans", "neuquant")[number % 2])
            assert result.indices.max() < len(result.palette) <= 16
            assert len(np.unique(tz.bin_weights(live, 2))) <= 4


def decoding():
    """Both the compressed bytes and the array that is being filled."""
    for values, _ in pairs():
        data = np.frombuffer(tz.compress(values, 2), "u1")
        with changing(data, np.where(np.arange(len(data)) < 64, data, noise(len(data)))) as live:
            for _ in range(ROUNDS):
                with contextlib.suppress(tz.TensorzipError):
                    assert tz.decompress(live).tobytes() == values.tobytes()
        with changing(values, noise(values.shape, values.dtype)) as out:
            for _ in range(5):
                tz.decompress(data, out=out)
                assert out[len(out) // 2 :].tobytes() == values[len(out) // 2 :].tobytes()
