"""Rescuing what is intact."""

import io
import json
import random
import shutil

import numpy as np
import pytest
import safetensors.numpy
from add_golden import FOLDER, describe_tensors, read_manifest
from support import weights

import tensorzip as tz
from tensorzip import cli
from tensorzip.archive.format import blocks, labels, layout
from tensorzip.common import wire
from tensorzip.io.ranges import RandomReader

TENSORS = {f"model.layers.{n}.mlp.up_proj.weight": weights(1024, seed=n) for n in range(12)}
NAMES = list(TENSORS)


def saved(tensors=TENSORS, **options):
    tz.save(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def appended():
    file = io.BytesIO()
    for name, tensor in TENSORS.items():
        with tz.open(file, "a") as archive:
            archive[name] = tensor
    return file.getvalue()


def spans(data):
    index = layout.read(RandomReader(io.BytesIO(data)))[0]
    return {name: (index.frames[n].offset, index.frames[n].end) for name, (n, _) in index.tensors.items()}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def rescue(data, load=tz.load, **options):
    losses = tz.salvage(io.BytesIO(data), rescued := io.BytesIO())
    return load(rescued, **options), losses


def assert_rescued(found, names, tensors=TENSORS):
    named = {name: tensor for name, tensor in found.items() if not name.startswith("unnamed.")}
    assert describe_tensors(named) == describe_tensors({name: tensors[name] for name in names})


@pytest.mark.parametrize("keeps_index", [True, False])
@pytest.mark.parametrize("filler", [b"\0", b""], ids=["zeroed", "removed"])
@pytest.mark.parametrize("write", [saved, appended])
def test_every_tensor_outside_a_hole_comes_back(write, filler, keeps_index):
    data, rng = write(), random.Random(0)
    places = spans(data)
    end = len(data) if keeps_index else places[NAMES[-1]][1]
    for start in [0, 0, *(rng.randrange(end - 9000) for _ in range(12))]:
        stop = start + rng.randrange(50, 9000)
        found, losses = rescue(data[:start] + filler * (stop - start) + data[stop:end])
        untouched = [name for name, (first, last) in places.items() if last <= start or first >= stop]
        assert set(untouched) <= set(found)
        assert_rescued(found, [name for name in NAMES if name in found])
        assert losses or len(found) == len(NAMES)


def test_the_error_names_the_cure_and_the_loss_names_the_tensor():
    data = saved(metadata={"step": 3})
    for damaged in data[:-1], flipped(data, spans(data)[NAMES[4]][0] + 100), flipped(data, 9):
        with pytest.raises(tz.CorruptDataError, match="salvage"):
            tz.load(io.BytesIO(damaged))
        assert rescue(damaged, tz.info)[0]["metadata"] == {"step": 3}
    found, losses = rescue(flipped(data, spans(data)[NAMES[4]][0] + 100))
    assert losses == [f"tensor {NAMES[4]!r} is damaged"]
    assert_rescued(found, NAMES[:4] + NAMES[5:])


def test_a_sound_archive_is_copied():
    data = saved(TENSORS | {"tied": TENSORS[NAMES[-1]]}, metadata={"a": 1})
    assert tz.salvage(io.BytesIO(data), rescued := io.BytesIO()) == []
    assert rescued.getvalue() == data


def test_an_archive_inside_a_damaged_tensor_gives_no_names():
    inner = np.frombuffer(saved({"inner": np.random.default_rng(0).integers(0, 256, 90_000, "u1")}), "u1")
    data = saved({"outer": inner} | TENSORS)
    assert bytes(inner) in data
    assert_rescued(rescue(flipped(data, 25)[:-50])[0], NAMES)


def test_a_state_keeps_its_tree():
    tz.save_state(file := io.BytesIO(), {"step": 7, "lost": weights(900), "kept": [weights(901)] * 2})
    state, losses = rescue(flipped(file.getvalue(), 500), tz.load_state)
    np.testing.assert_equal(state, {"step": 7, "lost": None, "kept": [weights(901)] * 2})
    assert len(losses) == 1


def test_a_cut_delta_finds_its_base_from_another_folder(tmp_path):
    tuned = {name: np.where(tensor > 0.05, 0, tensor) for name, tensor in TENSORS.items()}
    tz.save(tmp_path / "base.tzip", TENSORS)
    tz.save(path := tmp_path / "delta.tzip", tuned, base=tmp_path / "base.tzip")
    path.write_bytes(cut := path.read_bytes()[: spans(path.read_bytes())[NAMES[8]][1] + 5])
    (tmp_path / "sub").mkdir()
    rescued = tmp_path / "sub" / "rescued.tzip"
    assert tz.salvage(path, rescued)
    assert_rescued(tz.load(rescued), NAMES[:9], tuned)
    assert path.read_bytes() == cut


@pytest.mark.parametrize("keeps_index", [True, False])
def test_a_folder_loses_only_the_damaged_file(tmp_path, keeps_index):
    files = {"a.txt": b"", "b/model.safetensors": safetensors.numpy.save(TENSORS), "b/z.json": b"{}", "c.json": b"{}"}
    for name, data in files.items():
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).write_bytes(data)
    data = tz.compress_file(tmp_path / "run").read_bytes()
    data = flipped(data, spans(data)[NAMES[2]][0] + 100)
    losses = tz.salvage(io.BytesIO(data if keeps_index else data[:-40]), rescued := tmp_path / "rescued.tzip")
    assert "the file 'b/model.safetensors' is damaged" in losses
    folder = tz.decompress_file(rescued)
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert found == {name: data for name, data in files.items() if "model" not in name}
    assert set(tz.load(rescued)) == set(NAMES) - {NAMES[2]}


def test_a_packed_file_without_its_index_is_restored(tmp_path):
    safetensors.numpy.save_file(TENSORS, path := tmp_path / "model.safetensors")
    data = tz.compress_file(path).read_bytes()
    tz.salvage(io.BytesIO(data[:-60]), rescued := tmp_path / "rescued.tzip")
    assert tz.decompress_file(rescued).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", [name for name in read_manifest() if name.endswith(".tzip")])
def test_a_released_archive_that_lost_its_last_byte(name):
    entry, data = read_manifest()[name], (FOLDER / name).read_bytes()
    if entry["tensors"]:
        found, _ = rescue(data[:-1], base=FOLDER / entry["base"] if "base" in entry else None)
        assert all(tensor in describe_tensors(found) for tensor in entry["tensors"])


def test_a_released_archive_without_its_index_gives_unnamed_tensors():
    found, losses = rescue((FOLDER / "archive-base.tzip").read_bytes()[:-60])
    assert [tensor["sha256"] for tensor in describe_tensors(found)] == [
        tensor["sha256"] for tensor in read_manifest()["archive-base.tzip"]["tensors"]
    ]
    assert "unnamed.0" in losses[-1]


def test_the_input_is_never_the_output_and_other_files_are_refused(tmp_path):
    path = shutil.copy(FOLDER / "archive-base.tzip", tmp_path)
    with pytest.raises(ValueError, match="the damaged file itself"):
        tz.salvage(path, path)
    with pytest.raises(tz.CorruptDataError, match="nothing in the file is intact"):
        tz.salvage(io.BytesIO(b"some text"), tmp_path / "rescued.tzip")
    assert not (tmp_path / "rescued.tzip").exists()


def test_false_starts_cannot_make_it_quadratic():
    with pytest.raises(tz.LimitError, match="false starts"):
        rescue((labels.NAME + wire.varints(1 << 30, 1 << 19)) * 200_000)


def test_labels_take_little_room():
    data = saved()
    frames = sum(len(tz.compress(tensor)) for tensor in TENSORS.values())
    assert len(data) < 1.025 * frames


def test_the_command(tmp_path, capsys):
    (tmp_path / "cut.tzip").write_bytes((data := saved())[: len(data) // 2 + 500])
    arguments = ["salvage", str(tmp_path / "cut.tzip"), str(tmp_path / "rescued.tzip")]
    assert cli.main(arguments) == 0
    assert "may have held more" in capsys.readouterr().err
    assert_rescued(tz.load(tmp_path / "rescued.tzip"), NAMES[:6])
    assert cli.main(arguments) == 1
    assert "already exists" in capsys.readouterr().err


def test_the_output_is_never_the_base(tmp_path):
    tz.save(base := tmp_path / "best.tzip", TENSORS)
    tz.save(delta := tmp_path / "last.tzip", TENSORS, base=base)
    before = base.read_bytes(), delta.read_bytes()
    with pytest.raises(ValueError, match="the base that the damaged file needs"):
        tz.salvage(delta, base)
    assert cli.main(["salvage", "-f", str(delta), str(base)]) == 1
    assert (base.read_bytes(), delta.read_bytes()) == before


def test_ties_outlast_a_lost_tensor():
    tz.save_state(file := io.BytesIO(), {"lost": weights(900), "embedding": (tied := weights(901)), "head": tied})
    state, _ = rescue(flipped(file.getvalue(), 500), tz.load_state)
    assert state["lost"] is None
    assert state["embedding"] is state["head"]


def test_a_lost_start_is_told_from_an_unknown_format():
    with pytest.raises(tz.CorruptDataError, match=r"lost its start.*salvage"):
        tz.load(io.BytesIO(saved()[100:]))


def in_version_1(tensors):
    frames = [tz.compress(tensor, chunks=(1, -1)) for tensor in tensors.values()]
    records = [[blocks.sizes_at(RandomReader(io.BytesIO(frame)), 0)] for frame in frames]
    fields = {"frames": records, "tensors": [[name, number, False] for number, name in enumerate(tensors)]}
    text = json.dumps(fields | {"metadata": {}, "base": None, "file": None, "names_all": True})
    body = b"".join([b"\x89TZA\1", *frames])
    return body + tz.compress(text.encode()) + len(body).to_bytes(8, "little") + b"\x89TZA"


@pytest.mark.parametrize("write", [in_version_1, lambda tensors: saved(tensors, chunks=(1, -1))])
def test_a_hole_of_just_one_tensors_length_gives_no_name_to_other_values(write):
    tensors = {f"t{n}": np.random.default_rng(n).integers(0, 256, (2, 40), "u1") for n in range(8)}
    places = spans(data := write(tensors))
    start, stride = places["t4"][0], places["t5"][0] - places["t4"][0]
    for at in range(start, start + stride):
        found, losses = rescue(data[:at] + data[at + stride :])
        assert_rescued(found, [name for name in tensors if name in found], tensors)
        assert losses


@pytest.mark.parametrize("harm", ["flip", "cut"])
def test_a_damaged_base_is_a_loss_and_the_advice_works(tmp_path, harm):
    tuned = {name: np.where(tensor > 0.05, 0, tensor) for name, tensor in TENSORS.items()}
    tz.save(base := tmp_path / "base.tzip", TENSORS)
    tz.save(delta := tmp_path / "delta.tzip", tuned, base=base)
    at = spans(data := base.read_bytes())[NAMES[-1]][0] + 100
    base.write_bytes(flipped(data, at) if harm == "flip" else data[:at])
    losses = tz.salvage(delta, rescued := tmp_path / "rescued.tzip")
    if harm == "cut":
        assert "salvage this again with a sound one" in losses[0]
        tz.salvage(base, sound := tmp_path / "sound.tzip")
        losses = tz.salvage(delta, rescued, base=sound)
    assert "'base.tzip' is damaged or has changed" in losses[0]
    assert losses[1:] == [f"tensor {NAMES[-1]!r} is damaged"]
    assert_rescued(tz.load(rescued), NAMES[:-1], tuned)
