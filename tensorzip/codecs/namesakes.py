"""Stored data knows a plug-in only by its name. This keeps two that share one from misreading each other's data."""

import array
from collections import Counter, defaultdict

import numpy as np
from zlib_ng.zlib_ng import crc32

from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError

# For each name, the chunks that this process wrote: a hash of the encoded data, and then the CRC of the values.
_written: defaultdict[str, "array.array[int]"] = defaultdict(lambda: array.array("q"))
_indexed: defaultdict[str, dict[int, int]] = defaultdict(dict)  # The same, once a name's codec is replaced.
_indexed_up_to: Counter[str] = Counter()


class Guarded:
    """A plug-in that writes only what the others of its name read, and reads back only what was written."""

    def __init__(self, codec: Compressor, others: list[Compressor]) -> None:
        self._codec, self._others, self.name = codec, others, codec.name
        self.needs_whole_tensor = getattr(codec, "needs_whole_tensor", False)

    def compress(self, array: Array) -> CompressionResult:
        made = self._codec.compress(array)
        result = CompressionResult(_as_stored(made.encoded_data), _as_stored(made.ancillary_data))
        for other in self._others:
            found = _decoded(other, result, array)
            if found != array.tobytes() and (found is None or found != _decoded(self._codec, result, array)):
                raise ValueError(
                    f"another codec is named {self.name!r}, a {type(other).__qualname__}, which would misread what "
                    "this one writes; give this one a name of its own"
                )
        _written[self.name].extend((_key(result, array), _crc(array)))
        return result

    def decompress(self, result: CompressionResult, out: Array) -> None:
        self._codec.decompress(result, out)
        key, log, known = _key(result, out), _written[self.name], _indexed[self.name]
        if key not in known:
            for at in range(_indexed_up_to[self.name], end := len(log), 2):
                known.setdefault(log[at], log[at + 1])
            _indexed_up_to[self.name] = end
        if key in known and known[key] != _crc(out):
            raise CorruptDataError(
                f"this data was written by an earlier codec named {self.name!r}, and the one that has replaced it "
                "gives other values; register the earlier one again"
            )


def _as_stored(buffer: object) -> memoryview:
    view = memoryview(buffer)  # type: ignore[arg-type]
    return view.cast("B") if view.nbytes else memoryview(b"")


def _decoded(codec: Compressor, result: CompressionResult, like: Array) -> bytes | None:
    try:
        codec.decompress(result, out := np.zeros_like(like))
    except Exception:  # It was given another codec's data, and can fail in any way.
        return None
    return out.tobytes()


def _key(result: CompressionResult, values: Array) -> int:
    encoded = result.encoded_data
    return hash((values.shape, values.dtype, len(encoded), crc32(encoded), crc32(result.ancillary_data)))


def _crc(values: Array) -> int:
    return crc32(dtypes.as_bytes(values).data)
