"""An open writer among threads, children and errors; and what an open archive keeps."""

import copy
import gzip
import io
import os
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import Pipe
from support import assert_same, noise, run_python, weights
from test_archives import assert_all_same, saved

import tensorzip as tz
from tensorzip.archive.verifying import verify
from tensorzip.common.lazy import LazyTensor


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_threads_share_a_writer():
    tensors = {str(n): noise(200_000, seed=n % 12) for n in range(16)}
    with tz.open("out", "w") as archive, ThreadPoolExecutor(8) as pool:
        list(pool.map(archive.__setitem__, tensors, tensors.values()))
    loaded = tz.load("out")
    assert_all_same({name: loaded[name] for name in tensors}, tensors)


@pytest.mark.parametrize("file", ["'out'", "open('out', 'wb')"])
def test_a_forked_child_cannot_write_and_disturbs_nothing(file):
    code = f"""
        import os, sys, numpy as np, tensorzip as tz
        with tz.open({file}, "w") as archive:
            archive["a"] = np.arange(3)
            if not os.fork():
                for call in (lambda: archive.__setitem__("c", [1]), archive.close):
                    try:
                        call()
                    except tz.TensorzipError as error:
                        print("forked child" in str(error))
                sys.exit()
            os.wait()
            archive["b"] = np.arange(4)
    """
    assert run_python(code).split() == ["True", "True"]
    assert_all_same(tz.load("out"), {"a": np.arange(3), "b": np.arange(4)})


@pytest.mark.parametrize("kind", ["path", "buffer", "pipe", "gzip"])
@pytest.mark.parametrize("is_delta", [False, True])
def test_a_caught_error_loses_only_its_own_tensor(kind, is_delta):
    good = weights(1_000_000)
    base = {"good": good + (np.arange(good.size) == 7).astype("f4")} if is_delta else None

    class Failing(LazyTensor):
        """Fails at its last chunk."""

        dtype, shape = good.dtype, good.shape

        def __getitem__(self, region):
            if region != ... and region[0].stop >= good.size:
                raise KeyboardInterrupt
            return good[region]

    buffer = Pipe() if kind == "pipe" else io.BytesIO()
    file = {"path": "out", "gzip": gzip.GzipFile(fileobj=buffer, mode="wb") if kind == "gzip" else None}.get(
        kind, buffer
    )
    with tz.open(file, "w", base=base) as archive:
        archive["a"] = np.arange(3)
        with pytest.raises(KeyboardInterrupt):
            archive["good"] = Failing()
        assert "good" not in archive
        archive["good"] = tz.open(io.BytesIO(saved({"good": good})))["good"]
    if kind == "gzip":
        file.close()
    data = gzip.decompress(buffer.getvalue()) if kind == "gzip" else buffer.getvalue()
    written = "out" if kind == "path" else io.BytesIO(data)
    assert_all_same(tz.load(written, base=base), {"a": np.arange(3), "good": good})
    if kind == "buffer":
        assert data == saved({"a": np.arange(3), "good": good}, base=base)


def test_a_disk_that_is_full_for_a_while():
    code = """
        import resource, signal, tensorzip as tz
        from support import noise

        tz.compress(noise(9_000_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, -1))
        with tz.open("out", "w") as archive:
            for name, size in ("a", 1000), ("large", 9_000_000), ("b", 2000):
                try:
                    archive[name] = noise(size)
                except OSError as error:
                    print(error.filename)
    """
    assert run_python(code) == "out"
    assert_all_same(tz.load("out"), {"a": noise(1000), "b": noise(2000)})


def test_a_torn_write_to_a_stream_is_never_passed_over():
    class Tearing(Pipe):
        def write(self, data):
            if len(data) > 5000:
                super().write(data[:99])
                raise ConnectionError
            return super().write(data)

    with pytest.raises(tz.TensorzipError, match="'a' failed part way"), tz.open(Tearing(), "w") as archive:  # noqa: SIM117
        with pytest.raises(ConnectionError):
            archive["a"] = noise(9000)


def test_a_state_dict_keeps_its_module_versions():
    torch = pytest.importorskip("torch")
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    tz.save("first", state)
    tz.save("second", tz.open("first"))
    tz.save("third", tz.load("second"))
    assert tz.load("third", framework="torch")._metadata == state._metadata == {"": {"version": 1}, "0": {"version": 2}}
    assert type(tz.load(io.BytesIO(saved(dict(state))))) is dict


def test_an_open_archive_and_its_tensors_pickle(monkeypatch):
    first, second = weights((90, 100)), weights((90, 100))
    second[3, 1] = 13
    tz.save("first", {"w": first})
    tz.save("second", {"w": second}, base="first")
    archives = [tz.open("second", base=base) for base in ("first", tz.open("first"), {"w": first})]
    pickled = [pickle.dumps((each, each["w"])) for each in (*archives, tz.open(io.BytesIO(saved({"w": second}))))]
    monkeypatch.chdir("/")
    for archive, tensor in map(pickle.loads, pickled):
        assert archive["w"][3, 1] == tensor[3, 1] == copy.copy(tensor)[3, 1] == 13


def test_a_pickled_archive_notices_another_file():
    tz.save("a", {"w": noise(999)})
    archive = tz.open("a")
    tz.save("a", {"w": noise(999, seed=1)})
    with pytest.raises(tz.TensorzipError, match="has changed"):
        pickle.loads(pickle.dumps(archive))
    with pytest.raises(TypeError, match="open it by its path"):
        pickle.dumps(tz.open(gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(saved({}))))))


@pytest.mark.parametrize("place", [25, 5000])
def test_info_lists_a_damaged_archive(place):
    data = bytearray(saved({"bad": weights(9000), "good": np.arange(9)}))
    data[place] ^= 1
    found = tz.info(data)
    assert "damaged" in found["damage"] == found["tensors"]["bad"]["damage"]
    assert found["tensors"]["bad"]["dtype"] == ("unknown" if place == 25 else "float32")
    assert (found["tensors"]["good"]["shape"], "damage" in found["tensors"]["good"]) == ((9,), False)
    assert list(verify(io.BytesIO(data)).faults) == ["bad"]


def test_a_member_of_a_streamed_tar():
    tz.save("a", {"x": np.arange(3)})
    with tarfile.open("shard", "w") as shard:
        shard.add("a")
    with tarfile.open("shard", "r|") as shard:
        assert_same(tz.load(shard.extractfile(shard.next()))["x"], np.arange(3))


def test_no_single_read_is_too_long_for_macos(monkeypatch):
    np.save("a.npy", array := noise(5000))
    real, sizes = os.preadv, []
    monkeypatch.setattr("tensorzip.io.ranges._LARGEST_READ", 1024)
    monkeypatch.setattr(os, "preadv", lambda file, views, at: sizes.append(len(views[0])) or real(file, views, at))
    assert_same(tz.load("a.npy")["tensor"], array)
    assert max(sizes) == 1024


def test_a_failure_leaves_the_callers_frames_alone():
    def numbers():
        try:
            raise KeyError
        except KeyError as error:
            yield error
        yield from range(4)

    try:
        raise next(source := numbers())
    except KeyError:
        with pytest.raises(tz.CorruptDataError):
            tz.decompress(b"not a frame")
    assert list(source) == [0, 1, 2, 3]
