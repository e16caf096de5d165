"""`Checkpoints`: the copy, the background, what is kept, and kills."""

import os
import random
import subprocess
import sys
import threading
import time
import weakref
from collections import OrderedDict

import numpy as np
import pytest
from support import PACKAGE, assert_same, weights

import tensorzip as tz
from tensorzip.archive import saving
from tensorzip.archive.checkpoints import snapshot
from tensorzip.archive.checkpoints.folder import Folder
from tensorzip.backend.gpu import Place, Resident
from tensorzip.io import atomic

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def fresh(step):
    return {"w": weights((200, 200), seed=step), "step": step}


def frozen(step):
    return {"body": weights((400, 400)), "head": weights((50, 50), seed=step + 1), "step": step}


def run(folder, make, steps, **options):
    with tz.Checkpoints(folder, **options) as kept:
        for step in steps:
            kept.save(step, make(step))
    return kept


def file_of(folder, step):
    return folder / f"step-{step:08d}.kept.tzip"


def on_disk(folder):
    return sorted(int(path.name[5:13]) for path in folder.glob("step-*.kept.tzip"))


def damage(path):
    """As a disk would, leaving its size and time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=PACKAGE.parent, stdout=subprocess.PIPE, text=True, **options)


@pytest.fixture
def gate(monkeypatch):
    """Holds each save, with its draft written, until it is opened."""
    opened, sync = threading.Event(), atomic.sync
    opened.reached = threading.Event()
    monkeypatch.setattr(atomic, "sync", lambda file: (opened.reached.set(), opened.wait(30), sync(file)))
    yield opened
    opened.set()


@pytest.mark.parametrize("keep, steps", [(1, [4]), (2, [3, 4]), (None, [0, 1, 2, 3, 4])])
def test_the_last_are_kept_and_other_files_stay(tmp_path, keep, steps):
    others = [tmp_path / name for name in ("step-00000001.tzip", "notes", ".tensorzip-0123456789abcdef.tmp")]
    for other in others:
        other.write_text("mine")
    kept = run(tmp_path, fresh, range(5), keep=keep, metadata={"run": 7})
    assert kept.steps() == steps
    assert set(tmp_path.iterdir()) == {*others, *(file_of(tmp_path, step) for step in steps)}
    assert [kept.load(step)["step"] for step in steps] == steps
    assert_same(kept.load()["w"], fresh(4)["w"])
    with tz.open(file_of(tmp_path, 4)) as archive:
        assert archive.metadata == {"run": 7} and not archive.needed_files


def test_an_empty_folder(tmp_path):
    kept = tz.Checkpoints(tmp_path / "new")
    assert (kept.load(), kept.steps(), list(tmp_path.iterdir())) == (None, [], [])
    with pytest.raises(FileNotFoundError, match="no checkpoint of step 3"):
        kept.load(3)


def test_the_state_is_wholly_copied(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(snapshot, "_PIECE_BYTES", 256)
    tied, module = torch.randn(30, 20).bfloat16(), OrderedDict(a=torch.tensor(1.0))
    module._metadata = {"": {"version": 1}}
    arrays = [weights((20, 30)).T, weights(300, ">f8")[::-2], np.zeros((0, 3)), np.array(5), np.ones(3, "u1,f8")]
    state = OrderedDict(tied=[tied, tied.detach(), tied.T], arrays=arrays, module=module, log=[1], raw=bytearray(2))
    state["packed"], state._metadata = tz.compress(np.arange(900)), module._metadata
    tz.save_state(tmp_path / "expected.tzip", state)
    changed, write = threading.Event(), saving.write
    monkeypatch.setattr(saving, "write", lambda *arguments: (changed.wait(30), write(*arguments)))
    with tz.Checkpoints(tmp_path) as kept:
        kept.save(0, state)
        for tensor in (tied, module["a"], *arrays):
            tensor[...] = 0
        state["log"][0], state["raw"][0], module._metadata[""]["version"] = 2, 2, 2
        changed.set()
    assert file_of(tmp_path, 0).read_bytes() == (tmp_path / "expected.tzip").read_bytes()


def test_tensors_on_a_gpu_are_copied_into_the_buffers(monkeypatch):
    torch = pytest.importorskip("torch")
    place, tensor = Place("torch", 0), torch.randn(5, 7).bfloat16().T
    tensors = {"a": tensor, "tie": tensor.detach(), "scalar": torch.tensor(True), "empty": torch.zeros(0, 2)}
    expected = snapshot.take(tensors, [], 1)
    monkeypatch.setattr(snapshot, "_where_it_is", lambda t, name: Resident(t, t.shape, expected[name].dtype, place))
    found = snapshot.take(tensors, [], 1)
    assert found["a"] is found["tie"]
    for name in tensors:
        assert_same(found[name], expected[name])


def test_buffers_are_reused_and_dropped(tmp_path):
    def buffers_after(step, state):
        kept.save(step, state)
        kept.wait()
        return list(map(weakref.ref, kept._buffers))

    tied = weights((200, 200))
    with tz.Checkpoints(tmp_path) as kept:
        [first] = buffers_after(0, [tied, tied[:]])
        [second] = buffers_after(1, [tied + 1])
        assert first() is second() is not None
        [third] = buffers_after(2, [tied[1:]])
        assert first() is None
    assert third() is None


@pytest.mark.parametrize(
    "options, step, state, error",
    [
        ({"keep": 0}, 0, {}, ValueError),
        ({"qualty": 1}, 0, {}, TypeError),
        ({"metadata": {"a": object()}}, 0, {}, TypeError),
        ({"base": {"w": np.zeros(3)}}, 0, {}, TypeError),
        ({"base": "no-such-base.tzip"}, 0, {}, FileNotFoundError),
        ({}, -1, {}, ValueError),
        ({}, 1.0, {}, TypeError),
        ({}, 0, {"a": object()}, TypeError),
        ({"abs_error": {"v": 0.1}}, 0, fresh(0), ValueError),
        ({"chunks": (4,)}, 0, fresh(0), ValueError),
    ],
)
def test_bad_input_raises_at_once(tmp_path, options, step, state, error):
    with pytest.raises(error):
        tz.Checkpoints(tmp_path, **options).save(step, state)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("step", [1, 2, 4])
def test_a_step_that_is_not_the_latest_is_refused(tmp_path, step):
    run(tmp_path, fresh, [2, 4])
    with pytest.raises(ValueError, match="already has step 4"):
        (kept := tz.Checkpoints(tmp_path)).save(step, {})
    assert [kept.load(each)["step"] for each in kept.steps()] == [2, 4]


@pytest.mark.parametrize("call", ["wait()", "steps()", "load()", "save(2, {})", "__exit__()"])
def test_a_failure_is_raised_once_by_the_next_call(tmp_path, monkeypatch, call):
    kept = run(tmp_path, fresh, [0], keep=1)
    monkeypatch.setattr(atomic, "sync", lambda _: os.close(-1))
    kept.save(1, fresh(1))
    with pytest.raises(OSError) as caught:
        eval(f"kept.{call}")
    assert "while saving step 1" in caught.value.__notes__[0]
    assert kept.steps() == [0] and len(list(tmp_path.iterdir())) == 1


ENDING = """
import atexit, multiprocessing, os, sys, time, tensorzip as tz
from tensorzip.io import atomic
atexit.register(print, "other handlers ran")
atomic.sync = lambda _: (time.sleep(0.1), "fail" in sys.argv and os.close(-1))
def main():
    tz.Checkpoints(sys.argv[1]).save(1, {"step": 1})
if "child" in sys.argv:
    (child := multiprocessing.get_context("fork").Process(target=main)).start()
    child.join()
    sys.exit(child.exitcode)
atexit.register(main) if "late" in sys.argv else main()
"""


@needs_fork
@pytest.mark.parametrize("how", ["well", "late", "fail", "child fail"])
def test_the_programs_end_waits_and_reports(tmp_path, how):
    process = python(ENDING, tmp_path, *how.split(), stderr=subprocess.PIPE)
    output, errors = process.communicate(timeout=60)
    fails = "fail" in how
    assert (process.returncode, "while saving step 1" in errors) == (fails, fails)
    assert output == "other handlers ran\n"
    assert tz.Checkpoints(tmp_path).steps() == ([] if fails else [1])


@needs_fork
def test_ctrl_c_while_waiting_leaves_the_save_alone(tmp_path, gate):
    import signal

    with tz.Checkpoints(tmp_path) as kept:
        kept.save(0, fresh(0))
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            kept.save(1, fresh(1))
        threading.Timer(0.05, gate.set).start()
        assert kept.steps() == [0]
        assert_same(kept.load()["w"], fresh(0)["w"])


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_and_a_reader_leave_a_live_save_alone(tmp_path, gate):
    with tz.Checkpoints(tmp_path) as kept:
        kept.save(0, fresh(0))
        assert gate.reached.wait(30)
        if not (child := os.fork()):
            try:
                os._exit(kept.steps() != [] or tz.Checkpoints(tmp_path).load() is not None)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        gate.set()
    assert kept.steps() == [0]


def test_another_machines_draft_goes_once_its_step_has_passed(tmp_path):
    (draft := tmp_path / f".tensorzip-step-00000002.kept-{'0' * 8}-{'a' * 16}.tmp").write_text("begun")
    run(tmp_path, fresh, [1])
    assert draft.exists()
    run(tmp_path, fresh, [2])
    assert not draft.exists()


@needs_fork
def test_a_kill_while_copying_into_place_on_a_mount_that_cannot_rename(tmp_path):
    code = """
import errno, os, shutil, sys, tensorzip as tz
def refuse(*_):
    raise OSError(errno.ENOTSUP, "not supported")
os.link = os.replace = refuse
shutil.copyfileobj = lambda source, file: (file.write(source.read(50)), file.flush(), os._exit(9))
tz.Checkpoints(sys.argv[1], keep=1).save(2, {"step": 2})
"""
    kept = run(tmp_path, fresh, [1])
    python(code, tmp_path).communicate(timeout=60)
    assert on_disk(tmp_path) == [1, 2] and kept.load()["step"] == 1
    assert tz.Checkpoints(tmp_path).steps() == [1] and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("make, files", [(fresh, 2), (frozen, 4)])
def test_pruning_that_was_cut_short_is_finished_with_its_own_keep(tmp_path, monkeypatch, make, files):
    run(tmp_path, make, [1, 2], keep=2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Folder, "_prune", lambda *_: 1 / 0)
        run(tmp_path, make, [3], keep=2)
    assert on_disk(tmp_path) == [1, 2, 3]
    kept = tz.Checkpoints(tmp_path, keep=1)
    assert [kept.load(step)["step"] for step in kept.steps()] == [2, 3] and len(list(tmp_path.iterdir())) == files


def test_a_damaged_checkpoint_is_neither_skipped_nor_counted(tmp_path):
    kept = run(tmp_path, fresh, [1, 2], keep=2)
    damage(file_of(tmp_path, 2))
    with pytest.raises(tz.CorruptDataError):
        kept.load()
    assert run(tmp_path, fresh, [3], keep=2).steps() == [1, 2, 3]
    file_of(tmp_path, 3).write_bytes(b"")
    assert run(tmp_path, fresh, [3], keep=2).load()["step"] == 3
    assert run(tmp_path, fresh, [4], keep=2).steps() == [3, 4]


@pytest.mark.parametrize("is_url", [False, True])
def test_deltas_share_one_hidden_base_until_it_is_needless(tmp_path, is_url):
    if is_url:
        pytest.importorskip("fsspec")
    folder = f"local://{tmp_path}" if is_url else tmp_path
    run(folder, frozen, range(5), keep=2)
    assert on_disk(tmp_path) == [0, 3, 4]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.1 * file_of(tmp_path, 0).stat().st_size
    assert tz.Checkpoints(folder, keep=None).steps() == [3, 4]
    assert_same(tz.load_state(file_of(tmp_path, 4))["body"], frozen(4)["body"])
    assert run(folder, fresh, [5, 6], keep=2).steps() == [5, 6]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("keep, frozen_layers, is_delta", [(1, 9, False), (2, 4, False), (2, 8, True), (None, 4, True)])
def test_a_delta_must_repay_its_base(tmp_path, keep, frozen_layers, is_delta):
    def make(step):
        return [weights((100, 100), seed=layer + 10 * step * (layer >= frozen_layers)) for layer in range(10)]

    run(tmp_path, make, range(3), keep=keep)
    with tz.open(file_of(tmp_path, 2)) as archive:
        assert bool(archive.needed_files) == is_delta


def test_values_that_take_no_room_anyway_are_no_delta(tmp_path):
    run(tmp_path, lambda _: np.ones(99999, "u1,f8"), range(4))
    assert on_disk(tmp_path) == [1, 2, 3]


def test_a_base_that_matches_little_gives_no_warning(tmp_path):
    run(tmp_path, lambda step: frozen(step) | {str(step): np.zeros(5 << 20, "u1")}, range(4))
    assert on_disk(tmp_path) == [0, 1, 2, 3]


def test_a_damaged_base_gets_no_more_deltas(tmp_path):
    kept = run(tmp_path, frozen, [0, 1], keep=2)
    damage(file_of(tmp_path, 0))
    kept.save(2, frozen(2))
    assert_same(kept.load()["body"], frozen(2)["body"])


def test_a_copy_of_a_delta_keeps_its_base(tmp_path):
    run(tmp_path, frozen, [0, 1], keep=2)
    (best := tmp_path / "best.tzip").write_bytes(file_of(tmp_path, 1).read_bytes())
    assert run(tmp_path, fresh, [2, 3], keep=2).steps() == [2, 3]
    assert tz.load_state(best)["step"] == 1


def test_bounds_hold_at_every_step(tmp_path):
    def make(step):
        return {"w": weights((100, 100)) + np.float32(step * 7e-4), "optimizer": weights((300, 300), seed=1)}

    kept = run(tmp_path, make, range(5), abs_error=1e-3)
    assert on_disk(tmp_path) == [0, 2, 3, 4]
    for step in kept.steps():
        assert np.abs(kept.load(step)["w"] - make(step)["w"]).max() <= 1e-3
        assert_same(kept.load(step)["optimizer"], make(step)["optimizer"])


def test_the_callers_base_in_another_store(tmp_path):
    pytest.importorskip("fsspec")
    tz.save_state(base := tmp_path / "pretrained.tzip", frozen(0))
    run(url := f"memory://{tmp_path.name}/run", frozen, [1, 2], base=base, keep=2)
    kept = run(url, frozen, [3], base=base, keep=2)
    assert kept.steps() == [2, 3]
    assert_same(kept.load()["body"], frozen(3)["body"])


# Each run is forked from one process, so that torch is imported once.
TRAINING = """
import os, sys, torch, tensorzip as tz
torch.set_num_threads(1)
torch.optim.AdamW([torch.zeros(1)]).zero_grad()
tz.save_state(sys.argv[1] + ".tzip", torch.randn(99999))

def train(last, folder):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(400, 400), torch.nn.Dropout(), torch.nn.Linear(400, 8))
    optimizer, start = torch.optim.AdamW(model.parameters()), 0
    with tz.Checkpoints(folder, keep=2) as kept:
        if state := kept.load():
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            torch.set_rng_state(state["rng"])
            start = state["step"]
        for step in range(start + 1, last + 1):
            model[0].requires_grad_(step % 7 == 0)  # So there are deltas, and their base changes.
            optimizer.zero_grad()
            model(torch.randn(4, 400)).square().mean().backward()
            optimizer.step()
            if "straight" not in folder or step == last:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                kept.save(step, state | {"rng": torch.get_rng_state(), "step": step})
            if step == start + 2 and last == 10**6:
                print(os.getpid(), start + 1, flush=True)

for line in sys.stdin:
    if not (child := os.fork()):
        train(int(line.split()[0]), sys.argv[1] + line.split()[1])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@needs_fork
def test_a_training_loop_that_is_killed_again_and_again_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("torch")
    folder, chance = tmp_path / "run-killed", random.Random(0)
    with python(TRAINING, tmp_path / "run-", stdin=subprocess.PIPE, bufsize=1) as server:

        def train(last, name):
            server.stdin.write(f"{last} {name}\n")
            return list(map(int, server.stdout.readline().split()))

        for _ in range(15):
            process, whole = train(10**6, "killed")
            time.sleep(chance.uniform(0, 0.06))
            os.kill(process, 9)
            assert int(server.stdout.readline()) == -9
            kept = tz.Checkpoints(folder)
            assert len(kept.steps()) <= 2
            assert not any(draft.stat().st_size for draft in folder.glob("*.tmp"))
            assert [kept.load(step)["step"] for step in kept.steps()][-1] >= whole
        last = kept.steps()[-1] + 3
        assert train(last, "killed") == train(last, "straight") == [0]
    found, expected = tz.load(file_of(folder, last)), tz.load(file_of(tmp_path / "run-straight", last))
    assert list(found) == list(expected)
    for name in expected:
        assert_same(found[name], expected[name])
    assert kept.steps() == [last - 1, last] and len(on_disk(folder)) <= 3 and not list(folder.glob("*.tmp"))
