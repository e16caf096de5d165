"""Where a remote object is. This much is known without fsspec, which is optional and slow to import."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

_QUERY = re.compile(r"\?.*?(?=::[\w+.-]+://|$)", re.DOTALL)  # Up to the next link of a chain.
_LOGIN = re.compile(r"(?<=http://)[^/?]*@|(?<=https://)[^/?]*@|(?<!http://)(?<!https://)(?<=://)[^/:@]*:[^/]*@")


def without_logins(text: str) -> str:
    return _LOGIN.sub("", text)


def without_secrets(url: str) -> str:
    return _QUERY.sub("", without_logins(url))


class Url:
    """A URL with its storage options, and with as much of a path's behaviour as finding its neighbours takes."""

    def __init__(self, text: str, options: Mapping[str, Any] | None = None, is_read_whole: bool = True) -> None:
        self.text, self.options, self.is_read_whole = text, dict(options or {}), is_read_whole
        self.protocol = text.partition("://")[0]
        self.is_http = self.protocol in ("http", "https")
        # What follows the path is a query, or the rest of a chain such as zip://inner::s3://outer.
        end = re.compile("[?#]|$" if self.is_on_the_web else "::|$")
        split = next(end.finditer(text, len(self.protocol))).start()
        self._path, self._rest = text[:split], text[split:]
        self.name = without_secrets(self._path).rstrip("/").rpartition("/")[2]

    @property
    def is_on_the_web(self) -> bool:
        """Unlike `is_http`, also behind a cache."""
        return self.protocol.endswith(("http", "https"))

    def __str__(self) -> str:
        return without_secrets(self._path + self._rest if self._rest.startswith("::") else self._path)

    def with_name(self, name: str) -> "Url":
        """`name` is a path from this one's folder. It may not leave the bucket or the host."""
        root, path = self._split()
        inside = posixpath.normpath(posixpath.join(posixpath.dirname(path), self._quoted(name)))
        is_outside = (
            name.startswith("/") or inside.partition("/")[0] == ".." or (root.endswith("://") and "/" in inside)
        )
        if is_outside or "::" in name:
            raise ValueError(f"{name!r} leads out of the store of {str(self)!r}")
        return Url(root + inside + self._rest, self.options, self.is_read_whole)

    @property
    def folder(self) -> "Url":
        return Url(self._path[: self._path.rstrip("/").rfind("/") + 1] + self._rest, self.options)

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self._path.rstrip('/')}/{self._quoted(name)}{self._rest}", self.options, self.is_read_whole)

    def path_to(self, other: "Url") -> str | None:
        """What `with_name` takes to give the other, if that is in the same bucket or on the same host."""
        from urllib.parse import unquote

        (root, path), (other_root, other_path) = self._split(), other._split()
        if without_secrets(root) != without_secrets(other_root) or (self._rest != other._rest and not self.is_http):
            return None
        way = posixpath.relpath(f"/{other_path}", f"/{posixpath.dirname(path)}")
        return unquote(way) if self.is_on_the_web else way

    def _split(self) -> tuple[str, str]:
        """The part up to the bucket or the host, and the path in it."""
        root = re.match(r".*?://(/*[^/]+/)?", self._path)
        return (root[0], self._path[root.end() :]) if root else ("", self._path)

    def _quoted(self, name: str) -> str:
        from urllib.parse import quote

        return quote(name) if self.is_on_the_web else name

    def absolute(self) -> "Url":
        return self
