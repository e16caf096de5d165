"""Checkpoints from `torch.save`. Reading one is left to torch, weights only; locating its storages needs no torch."""

import collections
import io
import re
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from tensorzip import dtypes, limits, memory
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats import nested, zips
from tensorzip.formats.model import Checkpoint, Located, Span

if TYPE_CHECKING:
    from zipfile import ZipInfo

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_OLDEST_SAFE_TORCH = (2, 6)  # Before it, a crafted file could run code in spite of weights_only (CVE-2025-32434).
_PICKLE = re.compile(r"[^/]*/data\.pkl")
_STORAGE = re.compile(r"[^/]*/data/(.+)")

# A pickle names the older dtypes by a class of storage. The newer ones follow a storage that has no type.
_STORAGE_DTYPES = {
    "torch BoolStorage": "|b1",
    "torch ByteStorage": "|u1",
    "torch CharStorage": "|i1",
    "torch ShortStorage": "<i2",
    "torch IntStorage": "<i4",
    "torch LongStorage": "<i8",
    "torch HalfStorage": "<f2",
    "torch FloatStorage": "<f4",
    "torch DoubleStorage": "<f8",
    "torch BFloat16Storage": "bfloat16",
    "torch ComplexFloatStorage": "<c8",
    "torch ComplexDoubleStorage": "<c16",
    "torch QInt8Storage": "|i1",
    "torch QInt32Storage": "<i4",
}
_NEWER_DTYPES = {
    **{f"torch uint{8 * size}": f"<u{size}" for size in (2, 4, 8)},
    **{f"torch float8_{kind}": f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}


def matches_legacy(head: bytes) -> bool:
    """Whether these bytes start a checkpoint in the format that torch wrote before 1.6."""
    return head.startswith(b"\x80") and _LEGACY_MAGIC in head[:32]


def is_in(archive: zips.Zip) -> bool:
    return _pickle_of(archive) is not None


def _pickle_of(archive: zips.Zip) -> "ZipInfo | None":
    return next((member for member in archive.members if _PICKLE.fullmatch(member.filename)), None)


def read_zip(archive: zips.Zip, max_bytes: int | None) -> Checkpoint:
    if any(member.filename.endswith("/constants.pkl") for member in archive.members):
        raise TensorzipError("this is a TorchScript program, which tensorzip never loads; save its state_dict()")
    described = sum(member.file_size for member in archive.members if not _STORAGE.match(member.filename))
    limits.check(described, limits.allowance(archive.reader.size), "bytes beside the checkpoint's storages")
    large = (member for member in archive.members if _STORAGE.match(member.filename) or not zips.is_stored(member))
    memory.check_claim(sum(member.file_size for member in large), max_bytes)
    return _read(archive.file, max_bytes)


def read_legacy(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    memory.check_claim(file.seek(0, io.SEEK_END), max_bytes)
    return _read(file, max_bytes)


def _read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    torch = _import_torch()
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about torch's own interfaces.
            contents = torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # torch raises many unrelated types
        raise _refusal(error, at_end=file.tell() >= size) from error
    tensors, metadata = nested.split(contents, torch.Tensor, size, max_bytes)
    return Checkpoint("torch", tensors, metadata)


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise TensorzipError("this is a torch checkpoint, and reading it needs PyTorch: pip install torch") from error
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_SAFE_TORCH:
        raise TensorzipError(f"torch {torch.__version__} cannot read a checkpoint safely: pip install 'torch>=2.6'")
    return torch


def _refusal(error: Exception, at_end: bool) -> TensorzipError:
    """One line, where torch gives a page that advises turning the safeguard off."""
    found = re.search(r"GLOBAL (\S+)", str(error))
    if found and at_end:  # torch takes half a name for a forbidden one.
        return CorruptDataError("this torch checkpoint is cut short")
    if found:
        return TensorzipError(
            f"this torch checkpoint needs {found[1]!r} to be run, and tensorzip never runs a pickle's code; "
            "save only tensors and plain values, such as a state_dict()"
        )
    reason = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0] or type(error).__name__
    return CorruptDataError(f"this torch checkpoint is damaged, or holds more than weights: {reason[:200]!r}")


def locate(archive: zips.Zip) -> Located:
    """The storages, unnamed: a tensor is some view of one, and several may share it."""
    texts: dict[Any, str] = {}
    pickled = _pickle_of(archive)
    if pickled and zips.is_stored(pickled):
        texts = _storage_dtypes(archive.reader.read(archive.start_of(pickled), pickled.file_size))
    spans = []
    for member in archive.members:
        if (key := _STORAGE.match(member.filename)) and zips.is_stored(member):
            dtype = dtypes.from_text(texts.get(key[1], "|u1"))
            with suppress(CorruptDataError):
                spans.append(Span(None, archive.start_of(member), dtype, (member.file_size // dtype.itemsize,)))
    return Located(spans)


def _storage_dtypes(pickled: bytes) -> dict[Any, str]:
    """The dtype for each storage's key, from a scan of the opcodes that carries none of them out.

    A storage is the persistent id ("storage", class, key, device, length).
    """
    import pickletools  # slow to import

    found: dict[Any, str] = {}
    memo: dict[Any, Any] = {}
    recent: collections.deque[Any] = collections.deque([None] * 5, maxlen=5)
    key = None
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # What came before any damage still holds.
        for opcode, value, _ in pickletools.genops(pickled):
            match opcode.name:
                case "BINPUT" | "LONG_BINPUT":
                    memo[value] = recent[-1]
                    continue
                case "BINGET" | "LONG_BINGET":
                    value = memo.get(value)
                case "BINPERSID":
                    kind, key = recent[0], recent[1]  # Then come the device, the length and the end of the tuple.
                    if kind in _STORAGE_DTYPES:
                        found[key] = _STORAGE_DTYPES[kind]
                case "MEMOIZE":
                    memo[len(memo)] = recent[-1]
                    continue
                case "STACK_GLOBAL":
                    name, module = recent.pop(), recent.pop()
                    recent.extendleft((None, None))
                    value = f"{module} {name}"
                case "FRAME" | "BYTEARRAY8":
                    continue
            if value in _NEWER_DTYPES:
                found.setdefault(key, _NEWER_DTYPES[value])
            recent.append(value)
    return found
