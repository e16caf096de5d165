"""Reading from a web server. fsspec's own reads hide the status and the headers, which say what the bytes are."""

import errno
import functools
import os
import re
from collections.abc import Iterator

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from tensorzip.io.remote.transfers import Piece, RefusalError
from tensorzip.io.urls import Url

_SILENT_SECONDS = 60
_BLOCK_BYTES = 256 << 10
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_PASSING = 408, 425, 429, 500, 502, 503, 504


class WebObject:
    def __init__(self, url: Url) -> None:
        self._url, self._session = url, requests.Session()
        self._session.mount("http://", _pool(os.getpid()))
        self._session.mount("https://", _pool(os.getpid()))
        self._session.headers.update({**url.options.get("headers", {}), "Accept-Encoding": "identity"})

    def read(self, start: int, stop: int, size: int | None) -> Iterator[Piece]:
        """The server may send less than this range, or the whole object."""
        with self._get({"Range": f"bytes={start}-{stop - 1}"}) as response:
            sent = re.fullmatch(r"bytes (\d+)-(\d+)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
            if response.status_code == 200:
                yield from _pieces(response, 0, _length(response))
                return
            # Without a total, or within a compressed form, a range says nothing of where the object's bytes lie.
            if response.status_code == 206 and sent and (sent[3] or size) and not _is_encoded(response):
                yield from _pieces(response, int(sent[1]), int(sent[3] or size or 0))
                return
        with self._get({}) as response:
            if response.status_code != 200:
                raise RefusalError(errno.EIO, f"HTTP {response.status_code} where the whole object was asked for")
            yield from _pieces(response, 0, _length(response))

    def _get(self, headers: dict[str, str]) -> requests.Response:
        request = self._session.prepare_request(requests.Request("GET", self._url.text, headers))
        if "?" in self._url.text:  # A signature is over the very characters, which requests would tidy.
            request.url = re.sub(r"(?<=://)[^/]*@", "", self._url.text, count=1)
        settings = self._session.merge_environment_settings(request.url, {}, True, None, None)
        try:
            response = self._session.send(request, timeout=_SILENT_SECONDS, **settings)
        except (requests.TooManyRedirects, requests.exceptions.SSLError) as error:
            raise RefusalError(errno.EIO, f"the transfer failed: {error}") from None
        if (status := response.status_code) in (200, 206, 416):
            return response
        response.close()
        refusal = RefusalError(_ERRNO_OF_STATUS.get(status, errno.EIO), f"HTTP {status} {response.reason}")
        if status in _PASSING:
            try:
                refusal.pause = Retry().get_retry_after(response.raw) or 0
            except InvalidHeader:
                refusal.pause = 0
        raise refusal

    def close(self) -> None:
        """The connections are shared, and stay open."""


@functools.lru_cache(1)
def _pool(process: int) -> requests.adapters.HTTPAdapter:
    """Connections do not survive a fork."""
    return requests.adapters.HTTPAdapter()


def _is_encoded(response: requests.Response) -> bool:
    return response.headers.get("Content-Encoding", "identity").lower() in ("gzip", "x-gzip", "deflate", "br", "zstd")


def _length(response: requests.Response) -> int | None:
    return None if _is_encoded(response) else response.raw.length_remaining


def _pieces(response: requests.Response, offset: int, size: int | None) -> Iterator[Piece]:
    mark = repr([response.headers.get("ETag") or response.headers.get("Last-Modified")])  # As `stores.mark_of`.
    for data in response.iter_content(_BLOCK_BYTES):
        yield Piece(offset, data, size, mark)
        offset += len(data)
    yield Piece(offset, b"", offset if size is None else size, mark)
