"""A sound file of another format is named, and is not called corrupt."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import wave
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import zstandard
from command import fail, succeed
from formats_support import zip_of
from safetensors.numpy import save_file
from support import noise

import tensorzip as tz

REST = noise(3000).tobytes()
NIFTI = (348).to_bytes(4, "little") + bytes(340) + b"n+1\0" + REST


def netcdf(kind):
    with pytest.importorskip("netCDF4").Dataset("made", "w", format=kind) as data:
        data.createDimension("x", 9)
        data.createVariable("v", "f4", ("x",))[:] = 1
    return Path("made").read_bytes()


def tar(mode):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        member = tarfile.TarInfo("data.bin")
        member.size = len(REST)
        archive.addfile(member, io.BytesIO(REST))
    return file.getvalue()


def sound():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(REST)
    return file.getvalue()


FILES = {
    "CDF-5": lambda: netcdf("NETCDF3_64BIT_DATA"),
    "GGUF": lambda: b"GGUF\3\0\0\0" + REST,
    "ONNX": lambda: b"\x08\x08\x12\x07pytorch" + REST,
    "Parquet": lambda: b"PAR1" + REST,
    "FITS": lambda: b"SIMPLE  =                    T".ljust(2880),
    "NIfTI": lambda: NIFTI,
    "gzip file of a NIfTI": lambda: gzip.compress(NIFTI),
    "DICOM": lambda: bytes(128) + b"DICM" + REST,
    "MATLAB": lambda: b"MATLAB 7.3 MAT-file".ljust(512) + b"\x89HDF\r\n\x1a\n",
    "GRIB": lambda: b"GRIB\0\0\0\2" + REST,
    "gzip": lambda: gzip.compress(REST),
    "Zstandard": lambda: zstandard.compress(REST),
    "xz": lambda: lzma.compress(REST),
    "a bzip2": lambda: bz2.compress(REST),
    "zip file": lambda: zip_of([("notes.txt", b"words")]),
    "in LZMA": lambda: zip_of([("a.npy", REST)], zipfile.ZIP_LZMA),
    "a tar": lambda: tar("w"),
    "gzip file of a tar": lambda: tar("w:gz"),
    "pickle": lambda: pickle.dumps({"a": np.ones(3)}),
    "Python pickle": lambda: pickle.dumps({"a": 1}, 0),
    "JPEG XL": lambda: imagecodecs.jpegxl_encode(noise((8, 8, 3))),
    "AVIF": lambda: b"\0\0\0\x1cftypavif" + REST,
    "HEIC": lambda: b"\0\0\0\x18ftypheic" + REST,
    "MP4": lambda: b"\0\0\0\x18ftypisom" + REST,
    "WAV": sound,
    "JSON": lambda: b'{"a": 1}\n{"a": 2}\n',
    "CSV": lambda: b"a,b\n1,2\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_every_way_in_names_the_format(name):
    Path("in").write_bytes(FILES[name]())
    packed = tz.compress_file("in")
    for call, path in (tz.load, "in"), (tz.open, "in"), (tz.info, "in"), (tz.load, packed), (tz.open, packed):
        with pytest.raises(tz.TensorzipError, match=name) as caught:
            call(path)
        assert not isinstance(caught.value, tz.CorruptDataError)
    for command in "verify in", "decompress in -o out", "convert in out.npz", "convert in.tzip out.npz":
        error = fail(*command.split())
        assert (name in error or name == "in LZMA", "damaged" in error, "not the file" in error) == (True, False, False)
    assert succeed("verify", packed) == b"in.tzip: ok\n"


def test_a_format_that_is_read_is_no_archive():
    save_file({"a": np.ones(3)}, "in")
    assert fail("verify", "in").endswith("not tensorzip data, but a safetensors file")


@pytest.mark.parametrize("padding", [b" ", b"\n\t\r ", b" " * 2000])
def test_white_space_may_start_a_safetensors_header(padding):
    header = padding + b'{"x":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}'
    Path("in").write_bytes(len(header).to_bytes(8, "little") + header + b"\1\2\3")
    assert tz.load("in")["x"].tolist() == tz.load(tz.compress_file("in"))["x"].tolist() == [1, 2, 3]
