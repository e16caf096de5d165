"""Reading a Torch7 file of many tensors."""

import io
import struct

import tensorzip as tz


def _instance(index: int, name: bytes) -> bytes:
    return struct.pack("<iii3si", 4, index, 3, b"V 1", len(name)) + name


class Torch7:
    def setup(self) -> None:
        count, length = 1000, 4096
        parts = [struct.pack("<iii", 3, 1, count)]
        for key in range(1, count + 1):
            parts += struct.pack("<id", 1, key), _instance(2 * key, b"torch.FloatTensor")
            parts += struct.pack("<iqqq", 1, length, 1, 1), _instance(2 * key + 1, b"torch.FloatStorage")
            parts += struct.pack("<q", length), bytes(4 * length)
        self.data = b"".join(parts)

    def time_load(self) -> None:
        tz.load(io.BytesIO(self.data))
