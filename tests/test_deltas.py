import io

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import assert_same, weights
from test_archives import assert_all_same, saved

import tensorzip as tz
from tensorzip import files


@pytest.fixture
def base():
    return {"w": weights((1200, 900), "bfloat16"), "b": weights(3000, seed=1)}


def some_changed(array, rng):
    return np.where(rng.random(array.shape) < 0.05, weights(array.shape, array.dtype, seed=2), array)


def nudged(array, rng):
    words = array.view(f"u{array.itemsize}")
    return (words + rng.integers(-1, 2, array.shape).astype(words.dtype)).view(array.dtype)


@pytest.mark.parametrize(("change", "share"), [(some_changed, 0.15), (nudged, 0.35), (lambda array, rng: array, 0.001)])
@pytest.mark.parametrize("quality", [0, 1, 2])
def test_a_delta_is_small(base, change, share, quality):
    tuned = {name: change(array, np.random.default_rng(0)) for name, array in base.items()}
    data = saved(tuned, base=base, quality=quality)
    assert len(data) < share * len(saved(tuned))
    assert_all_same(tz.load(io.BytesIO(data), base=base), tuned)
    assert_same(tz.open(io.BytesIO(data), base=base)["w"][700:, 3], tuned["w"][700:, 3])


def test_the_base_may_be_in_any_format(tmp_path, base):
    tuned = {name: nudged(array, np.random.default_rng(0)) for name, array in base.items()}
    save_file(base, tmp_path / "base.safetensors")
    tz.save(tmp_path / "base.tzip", base)
    data = saved(tuned, base=tmp_path / "base.safetensors")
    for other in (tmp_path / "base.tzip", tz.open(tmp_path / "base.tzip"), io.BytesIO(saved(base)), base):
        assert_all_same(tz.load(io.BytesIO(data), base=other), tuned)
    assert (tz.info(data)["base"], tz.info(data)["tensors"]["w"]["codec"][:5]) == ("base.safetensors", "delta")


def test_what_the_base_lacks_is_stored_whole(base):
    swapped = np.arange(5000, dtype=">i4") ** 2
    base |= {"swapped": swapped.astype(">i4"), "kind": np.arange(99)}
    tuned = {"w": base["w"][1:], "b": weights(3000, seed=5), "new": np.ones(4), "kind": np.arange(99.0)}
    assert_all_same(tz.load(io.BytesIO(saved(tuned, base=base))), tuned)
    tuned["swapped"] = (swapped + 255).astype(">i4")
    assert_all_same(tz.load(io.BytesIO(saved(tuned, base=base)), base=base), tuned)


def test_a_missing_or_different_base_is_refused_by_name(tmp_path, base):
    tz.save(path := tmp_path / "v1.tzip", base)
    data = saved(base, base=path)
    off_by_a_bit = base["w"].copy()
    off_by_a_bit.view("u2")[-1, -1] ^= 1
    for wrong in (None, {"w": base["w"]}, base | {"w": off_by_a_bit}, base | {"b": base["b"].view("i4")}):
        with pytest.raises(tz.TensorzipError, match=r"'v1\.tzip'"):
            tz.load(io.BytesIO(data), base=wrong)
    assert files.verify(io.BytesIO(data)) == {}


def test_a_delta_never_replaces_its_base(tmp_path, base):
    tz.save(path := tmp_path / "v1.tzip", base)
    for same in (path, tz.open(path)):
        with pytest.raises(ValueError, match="the base itself"):
            tz.save(path, base, base=same)
    assert_all_same(tz.load(path), base)


def test_a_chain_of_deltas(base):
    second = {name: nudged(array, np.random.default_rng(1)) for name, array in base.items()}
    third = {name: nudged(array, np.random.default_rng(2)) for name, array in second.items()}
    opened = tz.open(io.BytesIO(saved(second, base=base)), base=base)
    assert_all_same(tz.load(io.BytesIO(saved(third, base=opened)), base=opened), third)
