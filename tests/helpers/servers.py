"""A web server, an S3 server and an SFTP server on the loopback address."""

import asyncio
import contextlib
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if server.token != self.headers["Authorization"]:
            return self.send_error(401)
        if (data := server.files.get(unquote(urlsplit(self.path).path[1:]))) is None:
            return self.send_error(404)
        start, stop = 0, len(data)
        asked = len(server.sent) < server.ranges_served and re.fullmatch(
            r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""
        )
        self.send_response(206 if asked else 200)
        if asked:
            start, stop = int(asked[1]), min(int(asked[2]) + 1, stop)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.end_headers()
        server.sent.append(stop - start)
        return self.wfile.write(data[start:stop][: server.drops_after])

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server():
    """It serves `files`, and notes the size of each response in `sent`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.files, server.sent = f"http://127.0.0.1:{server.server_port}", {}, []
        server.ranges_served, server.drops_after, server.token = float("inf"), None, None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def s3_server():
    """The storage options of a server that has the bucket "models"."""
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_DEFAULT_REGION": "us-east-1"}
    with mock.patch.dict("os.environ", keys, AWS_EC2_METADATA_DISABLED="true"):
        import s3fs
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            options = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
            s3fs.S3FileSystem(**options).call_s3("create_bucket", Bucket="models")
            yield options
        finally:
            server.stop()


@contextlib.contextmanager
def sftp_server(root):
    """The storage options of a server that keeps its files in `root`."""
    import asyncssh

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == "dummy-password"

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=root),
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        alone = {"config": None, "client_keys": None, "agent_path": None, "known_hosts": None}
        yield {"port": server.get_port(), "username": "user", "password": "dummy-password", **alone}
    finally:
        loop.call_soon_threadsafe(server.close)
