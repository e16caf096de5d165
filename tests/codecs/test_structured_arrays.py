"""What the automatic choice finds in arrays, and that it loses nothing whatever it finds."""

import zlib

import numpy as np
import pytest
from samples import STRUCTURES, photo, sweep
from support import assert_round_trip, weights

import tensorzip as tz

N = 50_000
TIME = np.arange(N)
Y, X = np.mgrid[:200, :250]
PREDICTION = ("difference", "median", "taps", "wavefront")

# For each kind: how to make it, and the most bits an element.
KINDS = {
    "signal": (lambda rng: (9000 * np.sin(TIME / 90) + rng.normal(0, 2, N)).astype("i2"), 6),
    "float signal": (lambda rng: np.sin(TIME / 900).astype("f4") + 2, 8),
    "field": (lambda rng: (9e3 * np.sin(X / 30) * np.cos(Y / 20) + rng.normal(0, 2, X.shape)).astype("i4"), 7),
    "float image": (lambda rng: photo().astype("f4") / 255, 5),
    "few values": (lambda rng: rng.choice(rng.normal(size=16), N), 4.2),
    "small integers": (lambda rng: rng.integers(-50, 50, N), 7.2),
    "sorted": (lambda rng: np.sort(rng.integers(1000 * N, size=N)), 12),
    "timestamps": (lambda rng: np.datetime64("2020", "ns") + TIME * np.timedelta64(1, "s"), 0.1),
    "mostly zeros": (lambda rng: np.where(rng.random(N) < 0.05, rng.normal(size=N), 0).astype("f4"), 2.2),
    "booleans": (lambda rng: rng.random(N) < 0.5, 1.02),
    "rare booleans": (lambda rng: rng.random(N) < 0.02, 0.3),
    "decimals": (lambda rng: rng.uniform(0, 1000, N).round(2), 18),
}


@pytest.mark.parametrize("quality", [0, 1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_structure_is_found(kind, quality):
    make, bits = KINDS[kind]
    array = make(np.random.default_rng(0))
    data = assert_round_trip(array, quality)
    assert 8 * len(data) / array.size < bits + (0 if quality else 1)
    assert not quality or len(data) < 1.05 * len(zlib.compress(array.tobytes()))


def test_info():
    array = np.concatenate([weights(2 << 18), np.zeros(1 << 18, "f4")])
    array[-1000::7] = weights(143)
    data = tz.compress(array)
    found = tz.info(data)
    assert (found["dtype"], found["shape"], found["nbytes"]) == ("float32", array.shape, array.nbytes)
    assert (found["compressed_nbytes"], found["ratio"]) == (len(data), array.nbytes / len(data))
    assert (found["codec"], list(found["codecs"].values())) == ("exponents", [2, 1])
    assert tz.info(tz.compress(array, 1, True, codec="zlib"))["codec"] == "sub > zlib"
    assert tz.info(tz.compress(np.ones(0)))["codec"] == "none"


@pytest.mark.parametrize("codec", ["auto", "transforms"])
@pytest.mark.parametrize("quality", [0, 1, 2])
def test_the_sub_filter_is_the_only_prediction(codec, quality):
    chosen = tz.info(assert_round_trip(photo(), quality, True, axis=1, codec=codec))["codec"]
    assert chosen.startswith("sub > ")
    assert not any(step in chosen for step in PREDICTION)


def test_the_transforms_codec_makes_the_same_search():
    assert assert_round_trip(photo(), codec="transforms") == tz.compress(photo())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("structure", STRUCTURES)
def test_round_trips(structure):
    sweep(structure, 240)
