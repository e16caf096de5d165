"""Reading from a web server. fsspec's own reads hide the status and the headers, which say what the bytes are."""

import errno
import functools
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from tensorzip.io.remote.transfers import Piece, RefusalError, http_refusal
from tensorzip.io.urls import Url

_SILENT_SECONDS = 60
_BLOCK_BYTES = 1 << 20
_RANGE_REFUSED = 400, 416, 501


class WebObject:
    def __init__(self, url: Url) -> None:
        self._url, self._session = url, requests.Session()
        self._session.mount("http://", _pool(os.getpid()))
        self._session.mount("https://", _pool(os.getpid()))

    def read(self, start: int, stop: int, size: int | None) -> Iterator[Piece]:
        """The server may send less than this range. If it cannot send the start of it, the whole object is read."""
        with self._get({"Range": f"bytes={start}-{stop - 1}"}, 206, *_RANGE_REFUSED) as response:
            sent = re.fullmatch(r"bytes (\d+)-(\d+)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
            if response.status_code == 200 and not sent:
                yield from _pieces(response, 0, _length(response, size))
                return
            # Without a total, or within a compressed form, a range says nothing of where the object's bytes lie.
            is_placed = response.ok and sent and (sent[3] or size) and not _is_encoded(response)
            if is_placed and sent and int(sent[1]) <= start <= int(sent[2]):
                yield from _pieces(response, int(sent[1]), int(sent[3] or size or 0))
                return
        with self._get({}) as response:
            yield from _pieces(response, 0, _length(response, size))

    def _get(self, headers: dict[str, str], *also_expected: int) -> requests.Response:
        request = self._session.prepare_request(requests.Request("GET", self._url.text))
        request.headers.update(self._url.options.get("headers") or {})  # Only now, so that they outrank .netrc.
        request.headers.update({**headers, "Accept-Encoding": "identity"})
        try:
            response = self._follow(request, self._url.text)
        except requests.exceptions.SSLError as error:
            raise RefusalError(errno.EIO, f"the transfer failed: {error}") from None
        if response.status_code in (200, *also_expected):
            return response
        response.close()
        try:
            pause = Retry().get_retry_after(response.raw) or 0
        except InvalidHeader:
            pause = 0
        raise http_refusal(response.status_code, response.reason, pause)

    def _follow(self, request: requests.PreparedRequest, given: str) -> requests.Response:
        """Each hop has its own proxy. A signature is over the very characters, which requests would tidy."""
        for _ in range(self._session.max_redirects):
            tidy, raw = urlsplit(str(request.url)), urlsplit(given)
            path = raw.path if unquote(raw.path) == unquote(tidy.path) else tidy.path
            request.url = tidy._replace(path=path, query=raw.query).geturl()
            settings = self._session.merge_environment_settings(request.url, {}, True, None, None)
            response = self._session.send(request, timeout=_SILENT_SECONDS, allow_redirects=False, **settings)
            if response.next is None:
                return response
            request, given = response.next, self._session.get_redirect_target(response) or ""
            request.headers.pop("Proxy-Authorization", None)
        raise RefusalError(errno.EIO, "the transfer failed: too many redirects")

    def close(self) -> None:
        """The connections are shared, and stay open."""


@functools.lru_cache(1)
def _pool(process: int) -> requests.adapters.HTTPAdapter:
    """Connections do not survive a fork."""
    return requests.adapters.HTTPAdapter()


def _is_encoded(response: requests.Response) -> bool:
    return response.headers.get("Content-Encoding", "identity").lower() in ("gzip", "x-gzip", "deflate", "br", "zstd")


def _length(response: requests.Response, known: int | None) -> int | None:
    stated: int | None = response.raw.length_remaining
    return known if stated is None or _is_encoded(response) else stated


def _pieces(response: requests.Response, offset: int, size: int | None) -> Iterator[Piece]:
    mark = repr([response.headers.get("ETag") or response.headers.get("Last-Modified")])  # As `stores.mark_of`.
    while data := response.raw.read1(_BLOCK_BYTES, decode_content=True):  # `read` drops what came before a break.
        yield Piece(offset, data, size, mark)
        offset += len(data)
    yield Piece(offset, b"", offset if size is None else size, mark)
