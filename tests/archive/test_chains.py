"""Deltas that find their own bases."""

import io
import os
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from command import fail, run, succeed
from safetensors.numpy import save_file
from support import assert_same, weights

import tensorzip as tz
from tensorzip.archive.deltas import bases


def step(number, rows=100):
    array = weights((rows, 3000))
    array[: number + 1, 0] += number
    return {"w": array}


def save_chain(folder, length, grow=0):
    Path(folder).mkdir()
    save_file(step(0), f"{folder}/0")
    for number in range(1, length + 1):
        tz.save(f"{folder}/{number}", step(number, 100 + grow * number), base=f"{folder}/{number - 1}")


@pytest.fixture(autouse=True)
def short_chain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_chain("run", 3)


def test_a_chain_is_followed_after_it_has_moved():
    Path("run").rename("moved")
    Path("latest").symlink_to("moved/3")
    succeed("compress", "moved/0")
    Path("moved/0").unlink()
    for name in "moved/3", "latest":
        assert_same(tz.load(name)["w"], step(3)["w"])
        assert_same(tz.open(name)["w"][90:, :2], step(3)["w"][90:, :2])
    assert succeed("verify", "moved/3") == b"moved/3: ok\n"
    assert b"base: 2, matched by 1 tensor" in succeed("info", "moved/3")
    succeed("convert", "moved/3", "whole.tzip")
    shutil.rmtree("moved")
    assert_same(tz.load("whole.tzip")["w"], step(3)["w"])


def test_a_missing_or_changed_link_is_named_and_base_overrides():
    Path("run/1").unlink()
    with pytest.raises(tz.TensorzipError, match=r"'2' is a delta of '.*run/1', which is missing"):
        tz.load("run/3")
    tz.save("run/1", step(9))
    with pytest.raises(tz.TensorzipError, match="the base differs from '1'"):
        tz.load("run/3")
    assert_same(tz.load("run/3", base=step(2))["w"], step(3)["w"])


@pytest.mark.parametrize("stored", ["pipe", "../" * 20 + "dev/zero", "/etc/hostname", "memory://base", "a\0", "secret"])
def test_a_stored_path_opens_only_a_checkpoint(stored):
    os.mkfifo("pipe")
    Path("secret").write_text("password")
    with mock.patch.object(bases, "path_from", return_value=stored):
        tz.save("forged", step(1), base="run/0")
    with pytest.raises(bases.MissingBaseError) as caught:
        tz.load("forged")
    assert "password" not in str(caught.value)


def test_a_circle_is_refused():
    shutil.copy("run/2", "run/1")
    with pytest.raises(tz.LimitError, match="circle"):
        tz.load("run/3")


def test_no_command_overwrites_its_base_or_a_link_of_its_input():
    np.savez("4.npz", **step(4))
    for line in "compress 4.npz --base run/3 -fo run/3", "convert run/3 run/0 --to npz -f":
        status, _, [error] = run(*line.split())
        assert (status, "is an input" in error) == (1, True)
    succeed("compress", "4.npz", "--base", "run/3")
    assert run("decompress", "4.npz.tzip", "-fo", "run/0")[0] == 1
    assert succeed("decompress", "4.npz.tzip", "-c") == Path("4.npz").read_bytes()
    with pytest.raises(ValueError, match="a file that the base needs"):
        tz.save("run/3", step(4), base="run/3")


def test_a_chain_of_folders():
    for number in range(3):
        Path(f"model{number}").mkdir()
        save_file(step(number), f"model{number}/model.safetensors")
        packed = tz.compress_file(f"model{number}", base=f"model{number - 1}" if number else None)
    expected = Path("model2/model.safetensors").read_bytes()
    for number in range(3):
        shutil.rmtree(f"model{number}")
    assert packed.stat().st_size < 2000
    assert (tz.decompress_file(packed) / "model.safetensors").read_bytes() == expected


@pytest.mark.parametrize(("length", "grow"), [(100, 0), (25, 3)])
def test_a_long_chain_loads_in_flat_memory(length, grow):
    save_chain("long", length, grow)
    expected = step(length, 100 + grow * length)["w"]
    tracemalloc.start()
    found = tz.load(f"long/{length}", threads=1)["w"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, expected)
    assert peak < 16_000_000


def test_a_chain_that_would_be_too_long_starts_afresh(monkeypatch):
    monkeypatch.setattr(bases, "MAX_LINKS", 3)
    with pytest.warns(UserWarning, match="stored whole"):
        tz.save("run/4", step(4), base="run/3")
    assert_same(tz.load(io.BytesIO(Path("run/4").read_bytes()))["w"], step(4)["w"])


def test_a_chain_of_training_states():
    for number in range(3):
        state = {"model": step(number), "step": number}
        tz.save_state(f"state{number}", state, base=f"state{number - 1}" if number else None)
    found = tz.load_state("state2")
    assert (found["step"], Path("state2").stat().st_size < 2000) == (2, True)
    assert_same(found["model"]["w"], step(2)["w"])


def test_verify_names_the_link_that_is_missing():
    Path("run/1").unlink()
    assert "run/1', which is missing" in fail("verify", "run/3")


def test_verify_without_the_base_tells_a_sound_fine_tune_from_a_damaged_one():
    old = weights((300, 400))
    tz.save("tuned", {"w": old + old[::-1] / 100}, base={"w": old})
    assert tz.info("tuned")["tensors"]["w"]["codec"] == "delta > floats"
    assert "its checksums are right, but it cannot be loaded" in fail("verify", "tuned")
    data = bytearray(Path("tuned").read_bytes())
    data[len(data) // 2] ^= 1
    Path("tuned").write_bytes(data)
    assert "damaged in 1 place" in run("verify", "tuned").errors[0]


def test_an_open_delta_is_saved_over_itself_but_not_over_its_bases():
    with tz.open("run/3") as archive:
        for tensors in archive, dict(archive):
            with pytest.raises(ValueError, match="a base or a shard"):
                tz.save("run/1", tensors)
        tz.save("run/3", archive)
    assert tz.info("run/3")["base"] is None
    assert_same(tz.load("run/2")["w"], step(2)["w"])


@pytest.mark.parametrize("name", ["model", "model/model.safetensors"])
def test_a_packed_delta_is_still_restored_once_it_is_whole(name):
    Path("model/empty").mkdir(parents=True)
    save_file(step(1) | {"tied": step(1)["w"]}, "model/model.safetensors")
    np.savez_compressed("model/more.npz", more=np.arange(9))
    Path("model/config.json").write_text("{}")
    succeed("compress", name, "--base", "run/0", "-o", "delta.tzip")
    succeed("convert", "delta.tzip", "whole.tzip")
    shutil.rmtree("run")
    succeed("compress", name, "-o", "plain.tzip")
    assert Path("whole.tzip").read_bytes() == Path("plain.tzip").read_bytes()


def test_the_bases_of_a_delta_that_was_compressed_are_inputs_too():
    succeed("compress", "run/3")
    for line in "convert run/3.tzip run/1 --to npz -f", "compress run/0 --base run/3.tzip -fo run/2":
        assert "is an input" in run(*line.split())[2][-1]
    assert_same(tz.load("run/3.tzip")["w"], step(3)["w"])


def test_a_part_of_the_base_under_another_name_is_stored_whole():
    base = step(0)
    with pytest.warns(UserWarning, match="shares memory"):
        tz.save("pruned", {"model.w": base["w"][:90]}, base=base)
    assert_same(tz.load("pruned")["model.w"], base["w"][:90])


def test_a_base_that_cannot_be_used_is_told_from_the_state():
    with pytest.raises(TypeError, match=r"in the base, state\['hook'\]"):
        tz.save_state("state", step(1), base=step(0) | {"hook": print})
    Path("run/index.json").write_text('{"weight_map": {"w": "0"}}')
    tz.compress_file("run/0")
    Path("run/0").unlink()
    with pytest.raises(tz.TensorzipError, match="compress the folder whole"):
        tz.save_state("state", step(1), base="run/index.json")
