import copy
import io
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import assert_same, noise, weights
from test_archives import assert_all_same, saved

import tensorzip as tz
from tensorzip.archive.verifying import verify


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
    data = saved(tuned, base=copy.deepcopy(base), quality=quality)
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


def test_a_base_that_matches_nothing_costs_nothing(base):
    tuned = {"w": weights((1200, 900), "bfloat16", seed=7), "b": np.zeros(3000, "f4"), "new": np.ones(4)}
    with pytest.warns(UserWarning, match="nothing matched the base"):
        assert saved(tuned, base=base) == saved(tuned)


def tune(array, seed=3):
    return (array.astype("f8") + weights(array.shape, seed=seed) / 100).astype(array.dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model.layer.1.weight", lambda w: w),
        ("1.weight", lambda w: w),
        ("gamma", lambda w: w),
        ("layer.0.weight", lambda w: w),  # The layer before it was dropped.
        ("layer.1.weight", lambda w: w.astype("bfloat16")),
        ("layer.1.weight", lambda w: w.astype("f2")),
        ("layer.1.weight", lambda w: w.astype(">f4")),
        ("layer.1.weight", lambda w: w.astype("bfloat16").astype("f4")),
        ("m.layer.1.weight", lambda w: np.concatenate([w, w[:2]])),
        ("layer.1.weight", lambda w: np.concatenate([w, w[:, :2]], 1)),
        ("layer.1.weight", lambda w: w[:-300]),
    ],
)
def test_the_base_of_a_tensor_is_found(name, change):
    base = {f"layer.{number}.weight": weights((700, 500), seed=10 + number) for number in range(3)}
    tuned = {name: change(tune(base["layer.1.weight"]))}
    data = saved(tuned, base=base)
    assert tz.info(data)["tensors"][name]["base"] == "layer.1.weight"
    assert len(data) < 0.85 * len(saved(tuned))
    for given in base, io.BytesIO(saved(base)):
        assert_all_same(tz.load(io.BytesIO(data), base=given), tuned)
        assert_same(tz.open(io.BytesIO(data), base=given)[name][333:, 3], tuned[name][333:, 3])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["bfloat16", "f2", "f4", ">f4", "f8", "c8", ">i4", "u1", "u1,f4", "U2", "M8[s]", "?"])
@pytest.mark.parametrize("shape", [(), (0, 3), (63,), (130, 77)])
def test_any_bits_come_back(dtype, shape):
    old, new = noise(shape, dtype), noise(shape, dtype)
    changed = new.reshape(-1).view("u1")
    changed[::5] ^= noise(changed[::5].shape, seed=1) & 0x83
    for base in {"w": old}, {"w": noise(shape, "f4")}:
        assert_same(tz.load(io.BytesIO(saved({"w": new}, base=base)), base=base)["w"], new)


def test_a_missing_or_different_base_is_refused_by_name(tmp_path, base):
    tz.save(path := tmp_path / "v1.tzip", base)
    data = saved(base, base=path)
    off_by_a_bit = base["w"].copy()
    off_by_a_bit.view("u2")[-1, -1] ^= 1
    for wrong in (None, {"w": base["w"]}, base | {"w": off_by_a_bit}, base | {"b": base["b"].view("i4")}):
        with pytest.raises(tz.TensorzipError, match=r"'v1\.tzip'"):
            tz.load(io.BytesIO(data), base=wrong)
    faults, missing_base = verify(io.BytesIO(data))
    assert (faults, "delta of 'v1.tzip'" in missing_base) == ({}, True)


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


def step(number):
    array = weights(50_000)
    array[number] += 1
    return {"w": array}


@pytest.fixture
def chain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tz.save("0", step(0))
    tz.save("1", step(1), base="0")
    tz.save("2", step(2), base=tz.open("1", base="0"))
    return lambda how, **options: how("2", base=how("1", base="0"), **options)


@pytest.mark.parametrize("target", ["0", "1", "2", "link"])
@pytest.mark.parametrize("how", [tz.open, tz.load, lambda *file, **options: dict(tz.open(*file, **options))])
def test_no_link_of_the_chain_is_lost(chain, how, target):
    Path("link").symlink_to("0")
    with open(target, "r+b") as file, pytest.raises(ValueError, match="a file that the base needs"):  # noqa: PTH123
        tz.open(file, "w", base=chain(how))
    if target == "2":
        with pytest.raises(ValueError, match="a file that the base needs"):
            tz.save(target, step(3), base=chain(how))
    else:
        tz.save(target, step(3), base=chain(how))
        assert_all_same(tz.load(target, base="2"), step(3))
    assert_all_same(tz.load("2"), step(2))


def test_a_shard_or_a_mapped_file_of_the_base_is_not_overwritten(chain):
    save_file(step(0), "shard")
    Path("index").write_text('{"weight_map": {"w": "shard"}}')
    np.save("w.npy", step(0)["w"])
    for target, base in ("shard", "index"), ("w.npy", {"w": np.load("w.npy", mmap_mode="r")}):
        with pytest.raises(ValueError, match="a file that the base needs"):
            tz.save(target, step(1), base=base)


def test_a_copy_of_the_file_that_is_replaced_is_no_base(chain):
    with pytest.warns(UserWarning, match="what the file held until now"):
        tz.save("0", step(5), base=step(0))
    assert_all_same(tz.load("0"), step(5))
    tz.save("0", step(6), base=step(0))
    assert tz.info("0")["base"] is not None


@pytest.mark.parametrize("wrap", [dict, iter])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_base_that_shares_memory_is_no_base(wrap, framework):
    live = tz.load(io.BytesIO(saved(step(0) | {"b": np.arange(99)})), framework=framework)
    with pytest.warns(UserWarning, match="shares memory with 'w'"):
        data = saved(wrap(live.items()), base={name: tensor[:] for name, tensor in live.items()})
    assert_same(tz.load(io.BytesIO(data))["w"], step(0)["w"])


def test_columns_of_one_array_do_not_share_memory():
    both = np.repeat(weights((9000, 1)), 2, axis=1)
    assert len(saved({"w": both[:, 0]}, base={"w": both[:, 1]})) < 1000


def test_the_name_of_a_mapping_is_not_taken_for_a_path(tmp_path):
    class Group(dict):
        name = "/"

    base = Group(w=np.arange(5000.0) ** 1.1)
    tz.save(tmp_path / "delta.tzip", {"w": base["w"].copy()}, base=base)
    described = tz.info(tmp_path / "delta.tzip")
    assert described["base"] is not None
    assert described["base_path"] is None
