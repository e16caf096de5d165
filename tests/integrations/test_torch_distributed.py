"""torch.distributed.checkpoint, with our storage."""

import json
import os
import subprocess
import sys

import pytest

import tensorzip as tz

dcp = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

import distributed_ranks  # noqa: E402
from distributed_ranks import assert_is_step, whole_state  # noqa: E402

from tensorzip.integrations.torch_distributed import StorageReader, StorageWriter  # noqa: E402


def loaded(folder):
    dcp.load(state := whole_state(0), storage_reader=StorageReader(folder))
    return state


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked, and meet on Linux's loopback interface")
def test_two_ranks_save_or_die_and_three_or_one_load(tmp_path):
    command, environment = [sys.executable, distributed_ranks.__file__, tmp_path], {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "[[0, 0], [8, 9], [8, 9], [0, 0, 0]]", done.stderr
    assert_is_step(loaded(tmp_path / "kept"), 2)
    assert_is_step(tz.load_state(tmp_path / "kept"), 2)
    assert any("model.rows@4,0" in tz.load(path) for path in tmp_path.glob("kept/tensors-1-*.tzip"))
    assert list(tmp_path.glob("new/*.tzip"))
    with pytest.raises(dcp.CheckpointException, match=r"no save .* finished"):
        loaded(tmp_path / "new")


def test_saving_again_replaces_only_our_files_and_only_when_whole(tmp_path):
    (tmp_path / "mine.tzip").touch()
    writer = StorageWriter(tmp_path)
    for step in 1, 2, 3:
        dcp.save(whole_state(step), storage_writer=writer, planner=dcp.DefaultSavePlanner(enable_plan_caching=True))
    with pytest.raises(dcp.CheckpointException, match=r"state\['config.hook'\]"):
        dcp.save({"config": {"hook": len}}, storage_writer=writer)
    assert_is_step(loaded(tmp_path), 3)
    names = sorted(path.name.split("-")[0] for path in tmp_path.iterdir())
    assert names == ["metadata.json", "mine.tzip", "tensors", "values"]
    assert tz.load_state(next(tmp_path.glob("values-*")))["config.betas"] == (0.9, 3)


def test_damage_is_refused(tmp_path):
    dcp.save(whole_state(1), storage_writer=StorageWriter("unused"), checkpoint_id=tmp_path)
    text = (path := tmp_path / "metadata.json").read_text()
    for damaged in text[:-9], text.replace("10", "11"), json.dumps(json.loads(text) | {"version": 2}), "[]":
        path.write_text(damaged)
        with pytest.raises(tz.CorruptDataError):
            StorageReader(tmp_path).read_metadata()
    path.write_text(text)
    next(tmp_path.glob("tensors-*")).unlink()
    with pytest.raises(tz.TensorzipError, match="lacks tensors-"):
        StorageReader(tmp_path).read_metadata()
    with pytest.raises(TypeError, match="must be a path or a URL"):
        StorageWriter(None)
