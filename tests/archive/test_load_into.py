"""`load(out=...)`: filling the caller's tensors, and updating them in place."""

import io
import itertools
import signal
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import tensorzip as tz
from tensorzip.archive.reading import filling
from tensorzip.codecs.deltas import changes
from tensorzip.common.lazy import LazyMapping


def weights(seed, shape=(64, 96), dtype="f4"):
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(dtype)


def nudged(tensor, every=97):
    result = tensor.copy()
    result.reshape(-1).view(f"u{tensor.itemsize}")[::every] += 1
    return result


def saved(tensors, **options):
    tz.save(file := io.BytesIO(), tensors, **options)
    return file


def copies(tensors):
    return {name: tensor.copy() for name, tensor in tensors.items()}


def bits(tensors):
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


@pytest.fixture
def update():
    """Of each kind: unchanged, a few changes, all changed, stored whole, and tensors that have little in them."""
    old = {name: weights(seed) for seed, name in enumerate(["same", "few", "all", "whole"])}
    old |= {"big-endian": weights(5, dtype=">f4"), "wide": weights(6, dtype="f8")}
    old |= {"step": np.array(3), "empty": np.ones((0, 2))}
    new = copies(old) | {name: nudged(old[name]) for name in ("few", "big-endian", "wide")}
    new |= {"all": old["all"] * np.float32(1.001), "whole": np.zeros_like(old["whole"]), "step": np.array(4)}
    return old, new, saved(new, base=old, chunks={"few": (16, -1), "all": (32, 48)})


@pytest.mark.parametrize("form", ["tzip", "safetensors", "npz", "packed npz"])
def test_any_file_fills_any_layout(form, tmp_path):
    tensors, path = {"a": weights(0), "b": np.asfortranarray(weights(1)), "c": np.array(2.0)}, tmp_path / "file"
    if form == "safetensors":
        safetensors.numpy.save_file(copies(tensors), path)
    elif form == "tzip":
        tz.save(path, tensors)
    else:
        np.savez(path := tmp_path / "file.npz", **tensors)
        path = tz.compress_file(path) if form == "packed npz" else path
    out = {"c": np.zeros(()), "a": np.zeros((96, 64), "f4").T, "b": np.zeros((64, 192), "f4")[:, ::-2]}
    assert tz.load(path, out=out) is out
    assert bits(out) == bits(tensors)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda out: out.pop("b"), ValueError, "out lacks .*'b'"),
        (lambda out: out.update(c=np.zeros(1)), ValueError, "the file lacks .*'c'"),
        (lambda out: out.update(b=np.zeros(4)), ValueError, r"'b'.*\(4,\)"),
        (lambda out: out.update(b=np.zeros(3, "f4")), ValueError, "'b'.*float32"),
        (lambda out: out.update(b=[0.0] * 3), TypeError, "'b'.*list"),
        (lambda out: out["b"].setflags(write=False), ValueError, "'b'.*read-only"),
        (lambda out: out.update(b=out["a"]), ValueError, "'a' and 'b' share memory"),
        (lambda out: out.update(b=out["a"][::-1]), ValueError, "share memory"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(change, error, message):
    change(out := {"a": np.zeros(3), "b": np.zeros(3)})
    with pytest.raises(error, match=message):
        tz.load(saved({"a": np.ones(3), "b": np.arange(3.0)}), out=out)
    assert not out["a"].any()


def test_out_must_be_a_mapping_that_keeps_its_tensors():
    file, kept = saved({"a": np.ones(3)}), []
    with pytest.raises(TypeError, match="mapping"):
        tz.load(file, out=np.zeros(3))
    with pytest.raises(ValueError, match="device"):
        tz.load(file, out={}, device="cpu")
    with pytest.raises(TypeError, match="new copy"):
        tz.load(file, out=LazyMapping({"a": 0}, lambda _: kept.append(np.zeros(3)) or kept[-1]))


@pytest.mark.parametrize(("order", "threads"), [("C", 1), ("C", 3), ("F", 2)])
def test_an_update_in_place(update, order, threads):
    old, new, patch = update
    live = {name: tensor.copy(order) for name, tensor in old.items()}
    tz.load(patch, base=live, out=live, threads=threads)
    assert bits(live) == bits(new)


def test_the_base_may_be_elsewhere(update):
    old, new, patch = update
    for base in saved(old), old:
        assert bits(tz.load(patch, base=base, out=copies(old))) == bits(new)


def test_a_wrong_base_changes_nothing(update):
    old, _, patch = update
    for name in "same", "few", "all", "wide":
        live = copies(old)
        live[name][-1, -1] += 1
        before = bits(live)
        with pytest.raises(tz.TensorzipError, match=f"'{name}'.*the base differs"):
            tz.load(patch, base=live, out=live)
        assert bits(live) == before


def test_damage_changes_nothing(update):
    old, _, patch = update
    live, data = copies(old), patch.getvalue()
    for place in range(0, len(data), len(data) // 60):
        with pytest.raises(tz.TensorzipError):
            tz.load(io.BytesIO(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]), base=live, out=live)
        assert bits(live) == bits(old)


@pytest.mark.parametrize("step", ["_check", "_write"])
def test_ctrl_c_leaves_the_old_weights_or_the_new(update, step, monkeypatch):
    old, new, patch = update
    live, real, calls = copies(old), getattr(filling._Update, step), itertools.count()

    def interrupted(*arguments):
        if next(calls) in (3, 5):
            signal.raise_signal(signal.SIGINT)
        real(*arguments)

    monkeypatch.setattr(filling._Update, step, interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tz.load(patch, base=live, out=live, threads=1)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert bits(live) == bits(old if step == "_check" else new)


@pytest.mark.parametrize("sources", ["bca", "bac", "aaa", "bbb", "aab", "cca"])
def test_tensors_that_are_deltas_of_one_another(sources):
    live = {name: weights(seed) for seed, name in enumerate("abc")}
    new = {name: nudged(live[source], 90 + ord(name) // 2) for name, source in zip("abc", sources, strict=True)}
    assert len((patch := saved(new, base=live, chunks=(16, -1))).getvalue()) < 4000
    assert bits(tz.load(patch, base=live, out=live)) == bits(new)


def test_a_base_tensor_of_another_shape_and_dtype_is_itself_overwritten():
    live = {"x.w": weights(0), "y.w": weights(1, (66, 96), "f2")}
    new = {"x.w": live["y.w"][:64].astype("f4"), "y.w": np.concatenate([live["x.w"], live["x.w"][:2]]).astype("f2")}
    patch = saved(new, base={"w": live["x.w"]} | {"v.x.w": live["y.w"]})
    assert len(patch.getvalue()) < 15000
    assert bits(tz.load(patch, base={"w": live["x.w"], "v.x.w": live["y.w"]}, out=live)) == bits(new)


def test_tied_and_overlapping_tensors_are_updated_once():
    def views(first, second):
        return {"a": first, "tied": first[:], "b": second, "turned": second.T, "part": second[:9]}

    live = views(weights(0), weights(1))
    new = views(nudged(live["a"]), nudged(live["b"]))
    assert bits(tz.load(saved(new, base=live), base=live, out=live)) == bits(new)


def test_a_file_may_name_one_of_two_tied_tensors():
    out = dict.fromkeys("ab", np.zeros(3))
    assert tz.load(saved({"a": np.ones(3)}), out=out)["b"].all()


def test_a_torch_model_is_updated_through_its_parameters():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 50)).bfloat16()
    model[1].weight = model[0].weight
    new = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for tensor in new.values():
        tensor.view(-1)[::40] += 1
    patch = saved(new, base=model.state_dict())
    tz.load(patch, base=model.state_dict(), out=model.state_dict(keep_vars=True))
    assert all(torch.equal(tensor, new[name]) for name, tensor in model.state_dict().items())
    assert model[1].weight.requires_grad


@pytest.mark.parametrize("shift", [0, 1])
def test_an_update_needs_no_memory_for_the_model(shift):
    live = {str(n): weights(n, (256, 256)) for n in range(32)}
    new = {str(n): nudged(live[str((n + shift) % 32)]) for n in range(32)}
    patch = saved(new, base=live)
    tz.load(patch, base=(spare := copies(live)), out=spare, threads=1)
    tracemalloc.start()
    try:
        tz.load(patch, base=live, out=live, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert bits(live) == bits(new)
    assert peak < sum(tensor.nbytes for tensor in live.values()) / 4


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
@pytest.mark.parametrize("size", [32, 63, 64, 1000, 70001])
def test_a_list_of_changes_holds_any_moves_and_refuses_cuts(dtype, size):
    rng, word = np.random.default_rng(size), np.dtype(dtype)
    old = rng.integers(0, 200, size).astype(word)
    for dead in 0, 3, 8 * word.itemsize - 1:
        new, places = old.copy(), [*rng.choice(size - 1, size // 70, replace=False), size - 1]
        new[places] += (rng.integers(0, 1 << 32, len(places)) << dead | 1 << (8 * word.itemsize - 1)).astype(word)
        data = changes.encode(changes.find(new, old, copied := np.empty_like(old)))
        changes.decode(data, size, word).add_to(copied)
        assert np.array_equal(copied, new)
        assert changes.decode(data, size - 1, word) is None
        assert not any(changes.decode(each, size, word) for each in (data[:-1], data + b"\0", data[:2], b""))


def test_a_crowded_list_of_changes_gives_way_to_a_smaller_coder():
    old = weights(0, (1000, 500), "f2")
    new = (old + weights(1, old.shape) * np.float32(1.1e-5)).astype("f2")
    assert 0.02 < np.mean(new != old) < 1 / 32
    listed = changes.encode(changes.find(new.view("u2").ravel(), old.view("u2").ravel(), np.empty(old.size, "u2")))
    assert len(saved({"w": new}, base={"w": old}).getvalue()) < 0.85 * len(listed)
