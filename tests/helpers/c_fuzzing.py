"""Damages frames, repairs their checksums, and compares the sanitized C reader with tensorzip.

For a long run: PYTHONPATH=tests/helpers python tests/helpers/c_fuzzing.py SEED ROUNDS
"""

import contextlib
import random
import re
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import c_reader
import numpy as np
import zstandard
from reference_decoder import LEFT_TO_PYTHON, Reader, varints

import tensorzip as tz

GOLDEN = Path(__file__).parents[1] / "golden"
LARGEST_TENSOR = 2**22  # As in c_driver.c.


@contextlib.contextmanager
def sanitized_reader():
    """A function from a frame or an archive to a status and bytes. A sanitizer's finding fails it."""
    with subprocess.Popen(c_reader.sanitized_driver(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def read(data):
            process.stdin.write(struct.pack("N", len(data)) + data)
            process.stdin.flush()
            answer = process.stdout.read(struct.calcsize("NN"))
            assert answer, f"the reader died of {data.hex()}"
            status, size = struct.unpack("NN", answer)
            return c_reader.Status(status), process.stdout.read(size)

        yield read
    assert process.returncode == 0


def split(frame):
    """The fields of the header, and then those of each chunk."""
    source, parts = Reader(frame[5:]), []
    while source.at < len(source.data):
        parts.append(source.take(source.varint()))
        source.take(4)
    return parts


def join(header, *chunks):
    start = b"\x89TZF\x01" + varints(len(header)) + header
    crc, sized = zlib.crc32(start), [varints(len(chunk)) + chunk for chunk in chunks]
    ends = [struct.pack("<I", zlib.crc32(chunk, (crc + number) % 2**32)) for number, chunk in enumerate(sized)]
    return start + struct.pack("<I", crc) + b"".join(map(bytes.__add__, sized, ends))


def damage(data, rng):
    """Parameters lie mostly near the two ends, so places there are favoured."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        near = int(len(data) ** rng.random()) - 1
        at = rng.choice([near, near, len(data) - 1 - near, rng.randrange(len(data))])
        flipped, moved = data[at] ^ 1 << rng.randrange(8), (data[at] + rng.choice([-1, 1])) % 256
        ways = [[flipped], [moved], [rng.randrange(256)], [rng.choice([0, 1, 127, 128, 255])]]
        data[at : at + 1] = rng.choice(ways * 4 + [[], [data[at], rng.randrange(256)]])
        data = data or bytearray(1)
    return bytes(data)


def damaged_frame(frame, rng):
    header, *chunks = split(frame)
    # The C reader takes only the size from a record's dtype, and nothing from the attributes.
    if b"{" not in header and (not chunks or rng.random() < 0.1):
        return join(damage(header, rng), *chunks)
    if chunks:
        number = rng.randrange(len(chunks))
        chunk = chunks[number]
        if chunk[0] == 13 and rng.random() < 0.9:  # The values' CRC would refuse nearly all of it.
            chunk = bytes([chunk[2], 0]) + chunk[7:]
        chunks[number] = damage(chunk, rng)
    return join(header, *chunks)


def damaged_archive(archive, rng):
    """The last block of the index is damaged and compressed again, unless the head fixes where the archive ends."""
    start = int.from_bytes(archive[-12:-4], "little")
    if archive[4] == 4 or archive[4:6] in (b"\5\1", b"\5\2"):
        return damage(archive, rng)
    text = damage(tz.decompress(archive[start:-12]).tobytes(), rng)
    return archive[:start] + tz.compress(np.frombuffer(text, "u1"), codec="stored") + archive[-12:]


def by_tensorzip(frame):
    try:
        array = tz.decompress(frame, threads=1, max_bytes=LARGEST_TENSOR)
    except tz.TensorzipError as error:
        return error
    return (array.view(f"V{array.itemsize}") if array.dtype.names else array).tobytes()


def differ(status, found, expected):
    return expected != found if status == c_reader.Status.OK else isinstance(expected, bytes)


def libzstds_differ(frame, read):
    """Each side has its own libzstd, and releases of that differ on damage. This tries each zstd frame by itself."""
    for magic in re.finditer(re.escape(zstandard.FRAME_HEADER), frame):
        with contextlib.suppress(zstandard.ZstdError):
            size = max(zstandard.frame_content_size(inner := frame[magic.start() :]), 1)
            alone = join(b"\3|u1" + varints(1, size, size, 0), varints(3, 0) + inner)
            if differ(*read(alone), by_tensorzip(alone)):
                return True
    return False


def disagreements(seed, rounds):
    """Each golden frame is damaged `rounds` times."""
    rng = random.Random(seed)
    with sanitized_reader() as read:
        for path in sorted(GOLDEN.glob("*.frame")):
            for _ in range(rounds):
                frame = damaged_frame(path.read_bytes(), rng)
                status, found = read(frame)
                if status in LEFT_TO_PYTHON:
                    continue
                expected = by_tensorzip(frame)
                if differ(status, found, expected) and not libzstds_differ(frame, read):
                    theirs = "decodes it" if isinstance(expected, bytes) else repr(expected)
                    yield f"{path.name}: C gives {status.name}, and tensorzip {theirs}: {frame.hex()}"


if __name__ == "__main__":
    for disagreement in disagreements(*map(int, sys.argv[1:])):
        print(disagreement, flush=True)
