"""Reading and writing through URLs."""

import contextlib
import io
import json
import multiprocessing
import os
import pickle
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import safetensors.numpy
from command import fail, succeed
from PIL import Image
from servers import s3_server, sftp_server, web_server

import tensorzip as tz
from tensorzip.cli import progress
from tensorzip.io.remote import file as remote
from tensorzip.io.remote import transfers


def noise(seed):
    """Every seed gives an archive of the same size and layout."""
    random = np.random.default_rng(seed)
    small = {f"bias{i}": random.integers(0, 256, 9000, np.uint8) for i in range(30)}
    return {"big": random.integers(0, 256, (8, 1024, 1024), np.uint8), **small}


TENSORS = noise(0)


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def assert_same(found, expected=TENSORS):
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(transfers, "_PAUSES", (0, 0, 0, 0))


@pytest.fixture
def web():
    with web_server() as server:
        server.files["m"] = written(tz.save, TENSORS)
        yield server


@pytest.fixture(scope="module")
def s3():
    with s3_server() as options:
        yield options


@pytest.fixture(scope="module")
def sftp(tmp_path_factory):
    with sftp_server(tmp_path_factory.mktemp("sftp")) as options:
        yield options


@pytest.fixture(params=["s3", "memory", "sftp", "simplecache::s3", "filecache::sftp", "blockcache::s3"])
def store(request, tmp_path):
    *cache, protocol = request.param.split("::")
    options = {} if protocol == "memory" else request.getfixturevalue(protocol)
    if cache:
        options = {protocol: options, cache[0]: {"cache_storage": str(tmp_path / "cache")}}
    return f"{request.param}://{'127.0.0.1' if protocol == 'sftp' else 'models'}/{tmp_path.name}/lr=[1]", options


def as_torch(tensors):
    torch = pytest.importorskip("torch")
    return written(lambda file: torch.save({name: torch.from_numpy(each) for name, each in tensors.items()}, file))


@pytest.mark.parametrize(
    "encode", [lambda t: written(tz.save, t), safetensors.numpy.save, lambda t: written(np.savez, **t), as_torch]
)
def test_a_load_fetches_each_byte_once_in_a_few_requests(web, encode, monkeypatch):
    monkeypatch.setattr(remote, "_LARGEST_REQUEST", 3 << 20)
    monkeypatch.setattr(remote, "_MOST_KEPT", 0)
    web.files["m"] = encode(TENSORS)
    assert_same(tz.load(f"{web.url}/m?download=true"))
    assert (sum(web.sent), len(web.sent)) == (len(web.files["m"]), 4)


def test_a_slice_fetches_only_its_chunks(web):
    with tz.open(f"{web.url}/m") as archive:
        big = archive["big"]
        assert sum(web.sent) < 20_000
        web.sent.clear()
        assert np.array_equal(big[2:6], TENSORS["big"][2:6])
        assert len(web.sent) == 1
        assert 4 << 20 <= web.sent[0] < 4.01 * (1 << 20)
        assert np.array_equal(pickle.loads(pickle.dumps(big))[7], TENSORS["big"][7])


def test_what_is_kept_is_bounded(web, monkeypatch):
    monkeypatch.setattr(remote, "_LARGEST_REQUEST", 700_000)
    monkeypatch.setattr(remote, "_MOST_KEPT", 700_000)
    with tz.open(f"{web.url}/m") as archive:
        assert_same({name: archive[name][...] for name in archive})
        assert sum(stop - start for start, stop in archive._file._held) <= 1_400_000


@pytest.mark.parametrize("ranges_served", [0, 1, 2])
def test_a_server_that_ignores_ranges(web, ranges_served):
    web.ranges_served = ranges_served
    with tz.open(f"{web.url}/m") as archive:
        assert_same({name: archive[name][...] for name in archive})
    assert len(web.sent) == ranges_served + 1


def test_a_download_resumes_where_it_broke(web):
    web.drops_after = 1 << 20
    assert_same(tz.load(f"{web.url}/m"))
    assert len(web.sent) <= 12


@pytest.mark.parametrize(("ranges_served", "drops_after"), [(0, 300_000), (99, 0)])
def test_a_download_that_gets_no_further_fails(web, ranges_served, drops_after):
    web.ranges_served, web.drops_after = ranges_served, drops_after
    with pytest.raises(OSError, match=r"the transfer failed.*/m'"):
        tz.load(f"{web.url}/m")
    assert len(web.sent) <= 7


def test_errors_name_the_url_without_its_secrets(web):
    with pytest.raises(FileNotFoundError, match=r"/absent'$"):
        tz.load(f"{web.url}/absent?signature=secret")
    web.token = "Bearer dummy"
    with pytest.raises(PermissionError, match="HTTP 401"):
        tz.info(f"{web.url}/m")
    assert "big" in tz.info(f"{web.url}/m", storage_options={"headers": {"Authorization": web.token}})["tensors"]
    with pytest.raises(OSError, match="HTTP is only read"):
        tz.save(f"{web.url}/m", TENSORS)


def test_a_page_that_changes(web):
    with tz.open(f"{web.url}/m") as archive:
        big, pickled = archive["big"], pickle.dumps(archive)
        web.files["m"] = written(tz.save, noise(1))
        with pytest.raises(tz.TensorzipError, match="changed while"):
            big[3]
    with pytest.raises(tz.TensorzipError, match="has changed"):
        pickle.loads(pickled)


def test_shards(web):
    shards = {"a": "one #1.safetensors", "b": "two.safetensors"}
    tensors = {"a": np.arange(5), "b": np.ones(3)}
    web.files |= {f"x/{shard}": safetensors.numpy.save({name: tensors[name]}) for name, shard in shards.items()}
    web.files["x/index.json"] = json.dumps({"weight_map": shards}).encode()
    assert_same(tz.load(f"{web.url}/x/index.json?download=true"), tensors)
    del web.files["x/two.safetensors"]
    with pytest.raises(tz.TensorzipError, match=r"'two\.safetensors' is missing"):
        tz.load(f"{web.url}/x/index.json")


def test_a_chain():
    with fsspec.open("memory://outer.zip", "wb") as file, zipfile.ZipFile(file, "w") as outer:
        outer.writestr("inner", written(tz.save, TENSORS))
    assert_same(tz.load("zip://inner::memory://outer.zip"))


@pytest.mark.parametrize("name", ["a::b", "a*", "a[0]", "memory::a", "run://a"])
def test_a_local_name_stays_literal(name):
    Path(name).parent.mkdir(exist_ok=True)
    tz.save(name, tensors := {"a": np.arange(3)})
    assert_same(tz.load(Path(name)), tensors)
    assert_same(tz.load(name), tensors)
    assert_same(tz.load(f"file://{Path(name).absolute()}"), tensors)


def test_a_store_with_a_delta(store):
    folder, options = store
    tz.save(base := f"{folder}/v[1]*", TENSORS, storage_options=options)
    with tz.open(f"{folder}/v2", "w", base=base, storage_options=options) as archive:
        archive["big"] = TENSORS["big"]
    assert tz.info(f"{folder}/v2", storage_options=options)["compressed_nbytes"] < 20_000
    assert_same(tz.load(f"{folder}/v2", base=base, storage_options=options), {"big": TENSORS["big"]})
    for same in base, tz.load(base, storage_options=options):
        with pytest.raises(ValueError, match="the base itself"):
            tz.save(base, TENSORS, base=same, storage_options=options)
    with pytest.raises(FileNotFoundError, match="absent"):
        tz.load(f"{folder}/absent", storage_options=options)


def test_a_failed_save_leaves_the_old_object_alone(store):
    folder, options = store
    tz.save(f"{folder}/old", TENSORS, storage_options=options)
    for name in "old", "new":
        with pytest.raises(TypeError):
            tz.save(f"{folder}/{name}", [*noise(1).items(), ("bad", {})], storage_options=options)
    assert_same(tz.load(f"{folder}/old", storage_options=options))
    filesystem, path = fsspec.url_to_fs(folder, **options)
    assert [name.rpartition("/")[2] for name in filesystem.ls(path, detail=False)] == ["old"]


@pytest.mark.parametrize("store", ["s3", "memory"], indirect=True)
def test_an_object_that_changes(store):
    folder, options = store
    tz.save(url := f"{folder}/m", TENSORS, storage_options=options)
    with tz.open(url, storage_options=options) as archive:
        big = archive["big"]
        tz.save(url, noise(1), storage_options=options)
        with pytest.raises(tz.TensorzipError, match="changed while"):
            big[3]


def test_the_commands(web, s3, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3)
    web.files["w"] = original = safetensors.numpy.save(TENSORS)
    succeed("compress", f"{web.url}/w?download=true")
    assert sum(web.sent) == len(original)
    assert succeed("decompress", "-c", "w.tzip") == original
    succeed("compress", f"{web.url}/w", "-o", url := "s3://models/w.tzip")
    assert "already exists" in fail("compress", f"{web.url}/w", "-o", url)
    assert "is an input" in fail("convert", url, url, "-f")
    assert succeed("verify", url) == b"s3://models/w.tzip: ok\n"
    assert b"bias29" in succeed("info", url)
    succeed("decompress", url)
    succeed("convert", "s3://models/w", "delta.tzip", "--base", url)
    assert_same(tz.load("delta.tzip", base=url))
    assert "No such file" in fail("info", "s3://models/absent")


def test_the_commands_for_images(web, tmp_path):
    pixels = np.arange(32 * 32 * 3, dtype=np.uint8).reshape(32, 32, 3) // 128 * 255
    web.files["a b.png"] = written(Image.fromarray(pixels).save, "PNG")
    url, folder = f"{web.url}/a%20b.png", f"memory://{tmp_path.name}"
    succeed("quantize", url, "-o", folder)
    assert np.array_equal(tz.load(f"{folder}/a b.png")["tensor"], pixels)
    succeed("quantize", url)
    assert len(list(Path().glob("a b*.png"))) == 1
    succeed("fractal", "encode", f"{folder}/a b.png")
    assert tz.info(f"{folder}/a b.fractal.tzip")["lossy"]
    assert json.loads(succeed("compare", url, "--json"))["files"][0]["name"] == url


@pytest.mark.parametrize(
    ("base", "alias"),
    [
        ("memory://run/base", "memory:///run/base"),
        ("memory://run/base", "simplecache::memory://run/base"),
        ("base", "local://{}/base"),
        ("base", "simplecache::file://{}/base"),
        ("local://{}/base", "base"),
    ],
)
def test_a_base_is_not_overwritten_under_another_url(base, alias, tmp_path):
    base, alias = base.format(tmp_path), alias.format(tmp_path)
    tz.save(base, TENSORS)
    with pytest.raises(ValueError, match="the base itself"):
        tz.save(alias, TENSORS, base=base)
    assert "is an input" in fail("convert", base, alias, "--to", "npz", "-f")
    assert_same(tz.load(base))


def test_many_additions_open_in_a_few_requests(web):
    file, parts = io.BytesIO(), np.split(TENSORS["big"][:4].ravel(), 128)[:100]
    for number, part in enumerate(parts):
        with tz.open(file, "a", metadata={"kind": "log"}) as archive:
            archive[str(number)] = part
    web.files["log"] = file.getvalue()
    with tz.open(f"{web.url}/log") as archive:
        assert len(archive) == 100
        assert len(web.sent) <= 8
        assert np.array_equal(archive["17"][...], parts[17])


def step(number):
    weight = np.random.default_rng(0).standard_normal((100, 300), "f4")
    weight[: number + 1, 0] += number
    return {"w": weight}


def test_a_load_sees_the_last_save(store):
    folder, options = store
    for number in range(3):
        tz.save(f"{folder}/m", step(number), storage_options=options)
        assert_same(tz.load(f"{folder}/m", storage_options=options), step(number))


def test_a_ring_of_deltas(store):
    folder, options = store
    for number in range(5):
        base = f"{folder}/{(number - 1) % 3}" if number else None
        tz.save(f"{folder}/{number % 3}", step(number), base=base, storage_options=options)
    assert tz.info(f"{folder}/1", storage_options=options)["base"] == "0"
    for number in 2, 3, 4:
        assert_same(tz.load(f"{folder}/{number % 3}", storage_options=options), step(number))


def test_a_second_writer_is_refused(store):
    folder, options = store
    archive = tz.open(f"{folder}/m", "w", storage_options=options)
    tz.save(f"{folder}/m", step(1), storage_options=options)
    with pytest.raises(tz.TensorzipError, match="another writer"):
        archive.close()
    assert_same(tz.load(f"{folder}/m", storage_options=options), step(1))


def test_files_and_folders_go_both_ways(store):
    folder, options = store
    Path("model/sub").mkdir(parents=True)
    Path("model/sub/config.json").write_text("{}")
    safetensors.numpy.save_file(step(0), "model/model.safetensors")
    packed = f"{folder}/model.tzip"
    assert tz.compress_file("model", packed, storage_options=options) == packed
    assert tz.decompress_file(packed, storage_options=options) == f"{folder}/model"
    with pytest.raises(FileExistsError):
        tz.decompress_file(packed, storage_options=options)
    assert_same(tz.load(f"{folder}/model/", storage_options=options), step(0))
    copy = tz.decompress_file(tz.compress_file(f"{folder}/model", "again.tzip", storage_options=options))
    assert (copy / "sub/config.json").read_text() == "{}"
    assert tz.salvage(packed, f"{folder}/sound.tzip", storage_options=options) == []
    assert_same(tz.load(f"{folder}/sound.tzip", storage_options=options), step(0))


def test_a_chain_is_followed_on_its_host_and_no_further(web):
    Path("a/run 1").mkdir(parents=True)
    tz.save("a/run 1/base%", step(0))
    tz.save("a/delta", step(1), base="a/run 1/base%")
    tz.save("a/run 1/next", step(2), base="a/delta")
    web.files |= {name: Path("a", name).read_bytes() for name in ("run 1/base%", "delta", "run 1/next")}
    assert_same(tz.load(f"{web.url}/run%201/next?token=secret"), step(2))
    assert sum(web.sent) == sum(len(data) for name, data in web.files.items() if name != "m")
    web.files["next"] = web.files["run 1/next"]
    with pytest.raises(tz.TensorzipError, match="pass that checkpoint as the base"):
        tz.load(f"{web.url}/next")


def test_the_commands_show_transfers(web, monkeypatch):
    seen = []
    monkeypatch.setattr(
        progress, "bar", lambda label, quiet: contextlib.nullcontext(lambda *at: seen.append((label, *at)))
    )
    succeed("convert", f"{web.url}/m?token=secret", "memory://shown/out.npz")
    assert ("m", len(web.files["m"]), len(web.files["m"])) in seen
    assert any(label == "out.npz" and done == total for label, done, total in seen)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parent_s_sftp_connection_alone(sftp):
    tz.save(url := "sftp://127.0.0.1/forked", TENSORS, storage_options=sftp)
    with tz.open(url, storage_options=sftp) as archive:

        def check():
            assert np.array_equal(archive["bias9"][...], TENSORS["bias9"])
            archive.close()

        (child := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
        child.join(30)
        child.kill()
        assert child.exitcode == 0
        check()
