"""Archives of every kind."""

import argparse
import collections
import datetime
import io
import math
import pathlib
import tempfile
import warnings
import zipfile
import zoneinfo
from pathlib import Path
from typing import Any
from unittest import mock

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np
import safetensors.numpy

import tensorzip as tz
from golden.inputs import (
    Case,
    Cases,
    Tensors,
    in_small_chunks,
    make_noise,
    make_weights,
    seeded,
)
from tensorzip.archive.packing import pack
from tensorzip.archive.states import state_tree
from tensorzip.codecs.deltas import codec
from tensorzip.common.dtypes import Array

_GOLDEN = Path(__file__).resolve().parents[2] / "tests" / "golden"


def _archive(tensors: Tensors, quality: int = 1, metadata: dict[str, Any] | None = None, base: Any = None) -> Case:
    tz.save(file := io.BytesIO(), tensors, quality=quality, metadata=metadata, base=base)
    return Case(file.getvalue(), tensors, metadata)


def _packed(original: bytes, tensors: Tensors, metadata: dict[str, Any] | None = None, base: Any = None) -> Case:
    pack.pack(io.BytesIO(original), file := io.BytesIO(), base=base)
    return Case(file.getvalue(), tensors, metadata, file=original)


def _npy(array: Array) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def state() -> dict[Any, Any]:
    """What archive-state.tzip holds."""
    return {
        "model": collections.OrderedDict(w=np.arange(6.0).reshape(2, 3).T),
        "tied": [np.ones(2)] * 2,
        7: (None, True, -0.0, math.nan, -(2**70), 1j, "é", "\ud83d", b"\xff", bytearray(1), {1, 2}, frozenset()),
        "mappings": [collections.Counter(a=2), collections.defaultdict(list), argparse.Namespace(lr=0.1)],
        "numpy": [np.float32(0.1), np.str_("a"), np.bytes_(b"b"), np.dtype(">u2")],
        "paths": [pathlib.Path("a"), pathlib.PurePosixPath("/a"), pathlib.PureWindowsPath("C:/a")],
    }


def state_of_dates() -> dict[str, Any]:
    """What archive-state-dates.tzip holds."""
    (stream := io.BytesIO(b"abc")).seek(1)
    zone = datetime.timezone(-datetime.timedelta(hours=3, minutes=30), "NST")
    return {
        "pair": collections.namedtuple("Pair", "mean count")(np.ones(2), 3),
        "stream": stream,
        "naive": [datetime.date(1, 2, 3), datetime.time(4, 5), datetime.datetime(2020, 1, 2, 3, 4, 5, 6)],
        "aware": [datetime.time(4, tzinfo=zone), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)],
        "zoned": datetime.datetime(2020, 10, 25, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
        "duration": datetime.timedelta(-1, 2, 3),
    }


def state_of_torch() -> dict[str, Any]:
    """What archive-state-torch.tzip holds."""
    import torch

    dense, scales = torch.tensor([[1.0, 0.0], [0.0, 2.0]]), torch.tensor([0.5, 0.25])
    with warnings.catch_warnings(action="ignore"):  # torch calls some of these experimental, and others deprecated.
        return {
            "coo": torch.sparse_coo_tensor([[2, 0, 2]], [1.0, 2.0, 3.0], (3,)),
            "csr": dense.to_sparse_csr(),
            "bsc": dense.to_sparse_bsc((1, 2)),
            "tensor": torch.quantize_per_tensor(dense, 0.5, 3, torch.quint8),
            "channels": torch.quantize_per_channel(dense, scales, torch.tensor([0, 1]), 1, torch.qint8),
            "constants": [torch.sparse_coo, torch.per_channel_affine],
        }


def state_of_a_cell() -> Any:
    """What archive-state-cell.tzip holds."""
    import torch

    layers = torch.nn.Sequential(torch.nn.GRU(2, 1))
    for parameter in layers.requires_grad_(False).parameters():
        parameter.data = torch.arange(float(parameter.numel())).reshape(parameter.shape)
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(layers).state_dict()


def _archives() -> Cases:
    weights = make_weights((9, 11))
    names = {"z": weights, "": np.array(True), "couche/é.重み": np.arange(40), "a": np.ones((0, 2), "bfloat16")}
    yield "archive-empty", _archive({})
    yield "archive-names", _archive(names)
    yield "archive-metadata", _archive({"a": weights}, metadata={"step": 7, "é": [None, {"best": -math.inf}, 0.1]})
    state_dict = collections.OrderedDict(a=weights)
    vars(state_dict)["_metadata"] = {"": {"version": 2}}
    yield "archive-module-versions", _archive(state_dict)
    tz.save_state(file := io.BytesIO(), state())
    flat = {"model.w": state()["model"]["w"], "tied.0": np.ones(2), "tied.1": np.ones(2)}
    yield "archive-state", Case(file.getvalue(), flat)
    for name, later in ("dates", state_of_dates()), ("torch", state_of_torch()), ("cell", state_of_a_cell()):
        tz.save_state(file := io.BytesIO(), later)
        yield f"archive-state-{name}", Case(file.getvalue(), state_tree.flatten(later)[0])
    yield "archive-shared-frames", _archive({"a": weights, "b": weights.T.copy(), "tied": weights})


def _deltas() -> Cases:
    counts = make_noise((200,), ">u4")
    base = {"mixed": make_weights((11, 100), "bfloat16"), "big-endian": counts, "same": counts[:50], "cut": counts[:9]}
    tuned = {name: tensor.copy() for name, tensor in base.items()} | {"cut": counts[:8].copy(), "new": np.arange(5)}
    tuned["mixed"].view("u2")[:4, ::3] += 1
    tuned["mixed"][7:] = 0
    tuned["big-endian"] = (counts + 200).astype(">u4")  # Carries between bytes.
    yield "archive-base", _archive(base)
    yield "archive-delta", in_small_chunks(lambda: _archive(tuned, base=base))._replace(base="archive-base.tzip")
    plain = {"same": counts[:50].astype("<u4"), "big-endian": tuned["big-endian"]}
    np.savez(file := io.BytesIO(), **plain)
    yield "packed-delta", _packed(file.getvalue(), plain, base=base)._replace(base="archive-base.tzip")


def _predicted_deltas() -> Cases:
    wide, counts = make_weights((40, 60)), make_noise((200,), ">u4")
    base = {"wide": wide, "singles": wide.ravel()[:1321] * 3, "counts": counts, "same": counts[:50].copy()}
    moved = seeded().laplace(0, 2e-4, wide.shape).astype("f4")
    moved[9:20] = 0
    tuned = {
        "model.wide": np.concatenate([wide + moved, wide[:1]]).astype("bfloat16"),
        "singles": base["singles"] + moved.ravel()[:1321],
        "renamed": (counts + 200).astype(">u4"),
        "same": counts[:50].copy(),
    }
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(codec, "_FEW_WORDS", 0):
        paths = [Path(folder, f"predicted-{name}.tzip") for name in ("base", "delta")]
        tz.save(paths[0], base)
        tz.save(paths[1], tuned, base=paths[0])
        yield "predicted-base", Case(paths[0].read_bytes(), base)
        yield "predicted-delta", Case(paths[1].read_bytes(), tuned)._replace(base=paths[0].name)


def _listed_changes() -> Cases:
    base = {"halves": make_weights(9000).astype("f2"), "singles": make_weights(700), "bytes": make_noise((99,), "u1")}
    tuned = {name: tensor.copy() for name, tensor in base.items()}
    tuned["halves"][seeded().choice(9000, 250)] *= np.float16(0.998)
    tuned["singles"].view("u4")[[0, 1, 350, 699]] ^= np.array([1 << 31, 1 << 16, 5 << 16, 1 << 20], "u4")
    tuned["bytes"][98] ^= 1
    yield "changes-base", _archive(base)
    yield "changes-delta", _archive(tuned, base=base)._replace(base="changes-base.tzip")


def _subnormal_deltas() -> Cases:
    """The base is converted to another type, through numbers that are subnormal as float32."""
    base = {"narrowed": make_weights(700, "f8") * 1e-38, "widened": make_weights(701) * np.float32(1e-38)}
    tuned = {"narrowed": base["narrowed"].astype("f4"), "widened": base["widened"].astype("f8")}
    yield "subnormal-base", _archive(base)
    yield "subnormal-delta", _archive(tuned, base=base)._replace(base="0.2.0-subnormal-base.tzip")


def _packed_files() -> Cases:
    tensors = {"a": make_weights((9, 11)), "tied": make_weights((9, 11)), "z": np.arange(30, dtype="u1")}
    metadata, fortran = {"format": "np"}, np.asfortranarray(make_weights((3, 4, 5)))
    yield "packed-safetensors", _packed(safetensors.numpy.save(tensors, metadata), tensors, metadata)
    yield "packed-transposed", _packed(_npy(fortran), {"tensor": fortran})
    with zipfile.ZipFile(file := io.BytesIO(), "w") as npz:
        npz.writestr("a.npy", _npy(tensors["a"]))
        npz.writestr("z.npy", _npy(tensors["z"]), zipfile.ZIP_DEFLATED)  # The index cannot name this one.
    yield "packed-without-all-names", _packed(file.getvalue(), {name: tensors[name] for name in "az"})


def packed_folder(contents: dict[str, bytes | None], tensors: Tensors) -> Case:
    with tempfile.TemporaryDirectory() as parent:
        for name, data in contents.items():
            path = Path(parent, "folder", name)
            path.mkdir() if data is None else path.write_bytes(data)
        return Case(tz.compress_file(Path(parent, "folder")).read_bytes(), tensors, folder=contents)


def _packed_folders() -> Cases:
    a, z = make_weights((9, 11)), np.arange(30, dtype="u1")
    contents = {"": None, "empty": None, "sub": None, "caf\udce9": b"text", "nothing": b""}
    contents |= {"one": safetensors.numpy.save({"a": a, "z": z}), "sub/two": safetensors.numpy.save({"a": a})}
    tensors = {"one/a": a, "z": z, "sub/two/a": a}
    yield "folder", packed_folder(contents, tensors)
    np.savez_compressed(file := io.BytesIO(), deflated=z)
    yield "folder-without-all-names", packed_folder(contents | {"z.npz": file.getvalue()}, tensors | {"deflated": z})


def grown_archives() -> dict[str, Case]:
    tensors = {name: np.arange(start, start + 9, dtype="i2") for start, name in enumerate(("first", "second", "third"))}
    tz.save(file := io.BytesIO(), {"first": tensors["first"]}, metadata={"kept": 1})
    for name, metadata in ("second", {"added": 2}), ("third", {}):
        with tz.open(file, "a", metadata=metadata) as archive:
            archive[name] = tensors[name]
    grown = Case(file.getvalue(), tensors, {"kept": 1, "added": 2})
    with tz.open(file, "a") as archive:
        archive["unfinished"] = np.arange(5)
        return {"archive-grown.tzip": grown, "archive-growing.tzip": grown._replace(data=file.getvalue())}


def _labelled() -> Cases:
    """Version 5: as first written, in several pages, with a writer at work, and grown from version 1."""
    tensors = {f"t{number}": np.arange(number, 9, dtype="i2") for number in range(6)}
    yield "labelled", _archive({"a": tensors["t0"], "tied": tensors["t0"], "é\udce9": np.ones((0, 2))})
    file = io.BytesIO()
    for name, tensor in tensors.items():
        with tz.open(file, "a", metadata={"kept": 1}) as archive:
            archive[name] = tensor
    yield "paged", Case(file.getvalue(), tensors, {"kept": 1})
    with tz.open(file, "a") as archive:
        archive["unfinished"] = np.arange(5)
        yield "paged-growing", Case(file.getvalue(), tensors, {"kept": 1})
    file = io.BytesIO(_GOLDEN.joinpath("archive-base.tzip").read_bytes())
    old = tz.load(file)
    with tz.open(file, "a") as archive:
        archive["later"] = tensors["t0"]
    yield "upgraded", Case(file.getvalue(), old | {"later": tensors["t0"]})


def all_archives() -> dict[str, Case]:
    """By file name."""
    makers = _archives, _deltas, _predicted_deltas, _subnormal_deltas, _packed_files, _packed_folders, _labelled
    return {f"{name}.tzip": case for make in (*makers, _listed_changes) for name, case in make()} | grown_archives()
