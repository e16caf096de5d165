"""What every transfer has in common: it is tried again, it fails as an OSError with no secrets, and it is watched."""

import errno
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import fsspec

from tensorzip.errors import TensorzipError
from tensorzip.io.urls import Url, without_logins

Result = TypeVar("Result")

_PAUSES = 0.25, 0.5, 1, 2  # Seconds.
_LONGEST_PAUSE = 60
_ERRNO_OF_KIND: dict[type, int] = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_PASSING_STATUSES = 408, 425, 429, 500, 502, 503, 504
_ONE_CONNECTION = "sftp", "ssh", "ftp"  # fsspec keeps such a file system even when that has died.
_LASTING = *_ERRNO_OF_KIND, FileExistsError, ValueError, TypeError, NotImplementedError


class Piece(NamedTuple):
    """Some of an object's bytes, and what is known of the object. A mark, such as an ETag, changes with it."""

    offset: int
    data: bytes
    size: int | None
    mark: str | None


class BadUrlError(ValueError):
    """No file system takes this URL with these options."""


class RefusalError(OSError):
    """A server's answer. It is worth asking again only if `pause` gives the seconds that it wants in between."""

    pause: float | None = None


def http_refusal(status: int, reason: str, pause: float = 0) -> RefusalError:
    refusal = RefusalError(_ERRNO_OF_STATUS.get(status, errno.EIO), f"HTTP {status} {reason}")
    refusal.pause = pause if status in _PASSING_STATUSES else None
    return refusal


def retrying(url: Url, call: Callable[[], Result]) -> Result:
    """Each store's client has exceptions of its own, which quote its secrets. So none is even chained to ours."""
    for attempt in itertools.count():
        try:
            return call()
        except (TensorzipError, ImportError, MemoryError):
            raise
        except Exception as error:
            cause = _cause_of(error)
        failure = _failure_of(cause, url)
        asked = cause.pause if isinstance(cause, RefusalError) else None if isinstance(cause, _LASTING) else 0
        if asked is None or attempt == len(_PAUSES):
            break
        if (protocol := url.protocol.rpartition("::")[2]) in _ONE_CONNECTION:
            fsspec.get_filesystem_class(protocol).clear_instance_cache()
        time.sleep(min(max(asked, _PAUSES[attempt]), _LONGEST_PAUSE))
    raise failure from None


def _cause_of(error: Exception) -> Exception:
    """fsspec's HTTP client says of any failure that the file was not found."""
    if type(error).__module__.startswith("aiohttp") and (status := getattr(error, "status", 0)):
        return http_refusal(status, getattr(error, "message", ""))
    if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
        cause = _cause_of(error.__cause__)
        if isinstance(cause, RefusalError | TimeoutError) or type(cause).__module__.startswith("aiohttp"):
            return cause
    return error


def _failure_of(error: Exception, url: Url) -> OSError | ValueError:
    if isinstance(error, BadUrlError):
        return ValueError(str(error))
    if isinstance(error, RefusalError):
        return OSError(error.errno, redact(error.strerror or "", url), str(url))
    if number := next((number for kind, number in _ERRNO_OF_KIND.items() if isinstance(error, kind)), None):
        detail = f": {redact(str(error), url)}" if number == errno.EACCES and str(error) else ""
        return OSError(number, os.strerror(number) + detail, str(url))
    return OSError(errno.EIO, f"the transfer failed: {type(error).__name__}: {redact(str(error), url)}", str(url))


def redact(text: str, url: Url) -> str:
    """Another library's words, without anything that the URL or its options may have told it in confidence."""
    from urllib.parse import parse_qsl, unquote, urlsplit

    parts = urlsplit(f"//{url.text.rpartition('://')[2]}".replace("[", "").replace("]", ""))
    secrets = [*_texts_in(url.options), *dict(parse_qsl(parts.query)).values(), unquote(parts.password or "")]
    text = re.sub(r"\?\S+", "", without_logins(text.replace(url.text, str(url))))
    for secret in sorted((each for each in secrets if len(each) > 3), key=len, reverse=True):
        text = text.replace(secret, "...")
    return text


def _texts_in(option: Any) -> Iterator[str]:
    if isinstance(option, str):
        yield from (option, *option.split()[1:])  # As in "Bearer TOKEN".
    elif isinstance(option, Mapping | list | tuple):
        for each in option.values() if isinstance(option, Mapping) else option:
            yield from _texts_in(each)
