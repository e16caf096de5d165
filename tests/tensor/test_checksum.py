import mmap
import zlib

import pytest
from support import noise, run_python, weights

import tensorzip as tz
from tensorzip.codecs import checksum


@pytest.mark.parametrize("size", [0, 1, 255, 131_071, 131_072, 131_073, 131_327, 1_000_003])
def test_crc32_is_the_standard_one(size):
    tz.sub_filter(noise(4))  # Brings in Numba, and with it the kernel on processors that have one.
    data = noise(size).tobytes()
    assert [checksum.crc32(data, start) for start in (0, 7, 2**32 - 1)] == [
        zlib.crc32(data, start) for start in (0, 7, 2**32 - 1)
    ]


def test_damage_in_a_mapped_file_is_reported_and_the_map_still_closes(tmp_path):
    data = bytearray(tz.compress(weights(1_000_000)))
    data[-100] ^= 1
    (path := tmp_path / "frame").write_bytes(data)
    with (
        pytest.raises(tz.CorruptDataError, match="chunk 3"),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
    ):
        tz.decompress(mapped)


def test_a_processor_without_avx_writes_the_same_bytes():
    code = """
        import hashlib, tensorzip as tz
        from support import assert_round_trip, weights
        print(hashlib.sha256(assert_round_trip(weights(300_001))).hexdigest())
    """
    assert run_python(code, NUMBA_CPU_NAME="generic") == run_python(code)
