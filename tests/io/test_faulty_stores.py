"""Servers, stores and mounts that misbehave as real ones do."""

import errno
import functools
import gzip
import io
import itertools
import os
import re
import tempfile
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tensorzip as tz
from tensorzip import cli
from tensorzip.io.remote import transfers

OLD, NEW = ({"w": np.random.default_rng(seed).integers(0, 256, 600_000, "u1")} for seed in (0, 1))


def holds(file, tensors, **options):
    assert np.array_equal(tz.load(file, **options)["w"], tensors["w"])


@functools.cache
def archive():
    tz.save(file := io.BytesIO(), OLD)
    return file.getvalue()


@pytest.fixture(autouse=True)
def pauses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(transfers, "time", type("Clock", (), {"sleep": (taken := []).append}))
    return taken


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.count += 1
        self.server.answer(self, self.server.count)

    def reply(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for key, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def send_range(self, body, most=1 << 30, total=None, status=206, **headers):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return self.reply(200, body, **headers)
        start, stop = int(asked[1]), min(int(asked[2]) + 1, len(body), int(asked[1]) + most)
        if start >= stop:
            return self.reply(416)
        return self.reply(
            status, body[start:stop], Content_Range=f"bytes {start}-{stop - 1}/{total or len(body)}", **headers
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.count, server.handle_error = 0, lambda *_: None

        def start(answer):
            server.answer = answer
            return f"http://127.0.0.1:{server.server_port}"

        yield start
        server.shutdown()


SIGNED = "/a%2F%7E?s=%2B%7E"
HABITS = {
    "short ranges": lambda request, _: request.send_range(archive(), most=100_000),
    "no total": lambda request, _: request.send_range(archive(), total="*"),
    "gzip": lambda request, _: request.send_range(gzip.compress(archive(), 1), Content_Encoding="gzip"),
    "busy": lambda request, number: request.send_range(archive()) if number % 3 == 0 else request.reply(503),
    "hangs up": lambda request, number: number % 2 or request.send_range(archive()),
    "redirects": lambda request, _: (
        request.send_range(archive()) if request.path == SIGNED else request.reply(307, Location=SIGNED)
    ),
    "many drops": lambda request, _: request.send_range(archive(), cut=60_000),
    "ranges with 200": lambda request, _: request.send_range(archive(), status=200),
    "refuses ranges": lambda request, _: (
        request.reply(501) if request.headers["Range"] else request.send_range(archive())
    ),
    "wrong ranges": lambda request, _: (
        request.reply(206, b"?", Content_Range="bytes 9-9/10")
        if request.headers["Range"]
        else request.send_range(archive())
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_server_with_a_habit(serve, habit):
    holds(url := f"{serve(HABITS[habit])}/m", OLD)
    with tz.open(url) as opened:
        assert opened["w"][-1] == OLD["w"][-1]


def test_a_signed_url_goes_as_it_is_through_the_proxy(serve, monkeypatch):
    url = "http://127.0.0.1:9/m?type=a%2Fb&s=%7E%2B"
    monkeypatch.setenv(
        "http_proxy", serve(lambda each, _: each.send_range(archive()) if each.path == url else each.reply(403))
    )
    holds(url, OLD)


def test_the_pauses_grow_and_follow_the_server(serve, pauses):
    with pytest.raises(OSError, match="HTTP 429"):
        tz.load(serve(lambda request, number: request.reply(429, Retry_After=7 * (number == 1))))
    assert pauses == [7, 0.5, 1, 2]


def test_an_empty_object(serve):
    url = serve(lambda request, _: request.send_range(b""))
    assert tz.decompress_file(tz.compress_file(f"{url}/empty")).read_bytes() == b""


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_failed_transfer_is_never_damage_or_a_smaller_result(serve, is_packed):
    Path("model").mkdir()
    np.savez_compressed("model/a.npz", **OLD)
    np.savez("model/b.npz", other=NEW["w"])
    body = (tz.compress_file("model") if is_packed else Path("model/a.npz")).read_bytes()
    for good in range(1, 40):
        asked = []

        def answer(request, _, asked=asked, good=good):
            asked.append(request)
            return request.send_range(body) if len(asked) <= good else request.reply(503)

        try:
            with tz.open(f"{serve(answer)}/m") as opened:
                found = {name: opened[name][...] for name in opened}
        except OSError as error:
            assert "503" in str(error)
        else:
            break
    assert (good > 1, len(found)) == (True, 1 + is_packed)


class Store(MemoryFileSystem):
    """`moves` is "never", "to free names" as in HDFS, or "always". Writing to a name in `broken` stops half way."""

    protocol = "faulty"

    def __init__(self, moves="always", broken=(), secret=None):
        super().__init__()
        self.moves, self.broken, self.secret = moves, broken, secret

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("faulty://"))

    def mv(self, source, target):
        if self.moves == "never":
            raise NotImplementedError
        if self.moves == "always" or not self.exists(target):
            super().mv(source, target)

    def put_file(self, local, path, **options):
        if path.endswith(tuple(self.broken)):
            self.pipe_file(path, b"half")
            raise ConnectionError(f"lost while logged in with {self.secret}")
        super().put_file(local, path, **options)


fsspec.register_implementation("faulty", Store, clobber=True)


@pytest.mark.parametrize("moves", ["never", "to free names", "always"])
def test_a_save_replaces_the_object_or_leaves_it(tmp_path, moves):
    url, options = f"faulty://{tmp_path.name}/m", {"moves": moves}
    for tensors in NEW, OLD:
        tz.save(url, tensors, storage_options=options)
    with pytest.raises(OSError, match="lost while"):
        tz.save(url, NEW, storage_options=options | {"broken": ("tmp",)})
    holds(url, OLD)
    assert len(Store().ls(tmp_path.name)) == 1


def test_a_store_that_cannot_move_says_where_the_new_contents_are(tmp_path):
    tz.save(url := f"faulty://{tmp_path.name}/m", OLD)
    with pytest.raises(OSError, match="whole beside it") as caught:
        tz.save(url, NEW, storage_options={"moves": "never", "broken": ("/m",)})
    holds(url.removesuffix("m") + re.search(r"\.tensorzip\S+tmp", str(caught.value))[0], NEW)


def test_no_secret_is_in_any_error_or_archive(serve):
    secret = "hush" + "123"
    url = serve(lambda request, _: request.reply(302, Location=request.path)).replace("//", f"//user:{secret}@")
    for call in (
        lambda: tz.load(f"{url}/m?s={secret}"),
        lambda: tz.load(f"{url}/m?s={secret}", storage_options={"client_kwargs": {}}),
        lambda: tz.load(f"zip://m::{url}/a.zip?name=a(1)&s={secret}"),
        lambda: tz.load(f"unknown://user:{secret}@host/m?s={secret}"),
        lambda: tz.save(f"{url}/m?s={secret}", OLD),
        lambda: tz.save("faulty://m", OLD, storage_options={"broken": ("tmp",), "secret": secret}),
    ):
        with pytest.raises((OSError, ValueError)) as caught:
            call()
        assert secret not in "".join(traceback.format_exception(caught.value))
        assert caught.value.__context__ is None
    serve(lambda request, _: request.send_range(archive()))
    tz.save("delta", OLD, base=f"{url}/m?s={secret}")
    assert tz.info("delta")["base"] == "m"


@pytest.fixture
def mount(monkeypatch):
    """As that of an object store."""

    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    for name in "os.rename", "os.replace", "os.link", "os.fsync", "os.chmod", "fcntl.flock":
        monkeypatch.setattr(name, refuse)


@pytest.mark.usefixtures("mount")
def test_a_mount_that_only_writes():
    Path("run").mkdir()
    for tensors in OLD, NEW:
        tz.save("run/m", tensors)
    with tz.open("run/m", "a") as opened:
        opened["more"] = np.arange(3)
    for _ in range(2):
        holds(tz.decompress_file(tz.compress_file("run", overwrite=True), "copy", overwrite=True) / "m", NEW)
    assert sorted(map(str, Path().rglob("*"))) == ["copy", "copy/m", "run", "run.tzip", "run/m"]


@pytest.mark.usefixtures("mount")
def test_a_copy_into_place_that_fails_says_where_the_new_contents_are(monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "the mount is gone")

    tz.save("m", OLD)
    monkeypatch.setattr("shutil.copyfileobj", fail)
    with pytest.raises(OSError, match="the mount is gone") as caught:
        tz.save("m", NEW)
    holds(re.search(r"whole in (\S+tmp)", str(caught.value))[1], NEW)


@pytest.mark.parametrize("cache", ["", "simplecache::", "filecache::"])
def test_fsspec_s_own_client_retries_and_names_the_cause(serve, cache):
    body, options = archive(), {"storage_options": None if cache else {"client_kwargs": {}}}
    url = serve(lambda request, number: request.reply(200, body) if number > 4 else request.reply(503))
    holds(f"{cache}{url}/m", OLD, **options)
    serve(lambda request, _: request.reply(503))
    with pytest.raises(OSError, match="HTTP 503"):
        tz.load(f"{cache}{url}/other", **options)


def test_a_header_outranks_netrc(serve, monkeypatch):
    Path("netrc").write_text("default login user password dummy\n")
    monkeypatch.setenv("NETRC", "netrc")
    url = serve(lambda each, _: each.send_range(archive()) if each.headers["Authorization"] == "a" else each.reply(403))
    holds(url, OLD, storage_options={"headers": {"Authorization": "a"}})


def test_a_save_touches_no_object_that_its_name_matches_as_a_pattern(tmp_path):
    tz.save(other := f"memory://{tmp_path.name}/lr=0/m", OLD)
    for tensors in OLD, NEW:
        tz.save(url := f"dir://lr=[0]/m::memory://{tmp_path.name}", tensors)
    holds(url, NEW)
    holds(other, OLD)


def test_a_question_mark_in_a_bucket_is_part_of_the_name(tmp_path):
    tz.save(base := f"memory://{tmp_path.name}/why?/a", OLD)
    tz.save(delta := f"memory://{tmp_path.name}/why?/b", OLD, base=base)
    holds(delta, OLD)


def test_a_full_temporary_disk_is_named(serve, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space")

    url = serve(lambda request, _: request.send_range(archive()))
    monkeypatch.setattr("tensorzip.io.remote.file.write_all", fail)
    with pytest.raises(OSError, match=re.escape(f"[Errno {errno.ENOSPC}] No space in {tempfile.gettempdir()}")):
        tz.load(url)


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_keeps_no_broken_download(serve, cache):
    for broken in range(1, 10):
        numbers = itertools.count(1)

        def answer(request, _, numbers=numbers, broken=broken):
            request.send_range(archive(), cut=1000 if next(numbers) == broken else None)

        holds(f"{cache}::{serve(answer)}/{broken}", OLD)


def test_a_command_quotes_no_secret_in_its_arguments(capsys):
    with pytest.raises(SystemExit):
        cli.main(["convert", "m", "o.npz", "memory://user:hush@models/extra?s=hush"])
    assert "memory://models/extra is one argument too many" in capsys.readouterr().err
