"""Where a remote object is. This much is known without fsspec, which is optional and slow to import."""

import re
from collections.abc import Mapping
from typing import Any


class Address:
    """A URL with its storage options, and whether all of the object will be read."""

    def __init__(self, text: str, options: Mapping[str, Any] | None = None, is_read_whole: bool = True) -> None:
        self.text, self.options, self.is_read_whole = text, dict(options or {}), is_read_whole
        self.protocol = text.partition("://")[0]
        self.is_http = self.protocol in ("http", "https")
        # What follows the path is a query, or the rest of a chain such as zip://inner::s3://outer.
        end = re.compile("[?#]|$" if self.protocol.endswith(("http", "https")) else "::|$")
        split = next(end.finditer(text, len(self.protocol))).start()
        self._path, self._rest = text[:split], text[split:]
        self.name = self._path.rpartition("/")[2]

    def __str__(self) -> str:
        """Without a query or a password, which are often secrets."""
        shown = self._path + self._rest if self._rest.startswith("::") else self._path
        return re.sub(r"(://[^/:@]*):[^/@]*@", r"\1@", shown)
