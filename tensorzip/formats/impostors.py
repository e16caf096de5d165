"""Files that are often found under a model's name, and what to tell whoever has one."""

import codecs
import re

from tensorzip.errors import CorruptDataError

_READABLE = ".tzip, safetensors, .npy, .npz, .tflite, a torch, Torch7, Caffe or Paddle checkpoint, or an image"
_FAILED_DOWNLOAD = "not tensors; a download probably failed"
_IMPOSTORS = {
    rb"version https://(git-lfs|hawser)": "a Git LFS pointer, not the file that it stands for; run `git lfs pull`",
    rb"(?i)(<\?xml.*?|<!--.*?)?<(!doctype\s+html|html|head|body|title|h1)\b": f"an HTML page, {_FAILED_DOWNLOAD}",
    rb"<[?!]?[A-Za-z]": f"an XML document, {_FAILED_DOWNLOAD}",
    rb'\{\s*["}]|\[\s*["{]': f"a JSON document, {_FAILED_DOWNLOAD}",
    rb"\x80[\x02-\x05]": "a Python pickle, which tensorzip never loads",
    rb"\x1f\x8b\x08": "a gzip file; unpack it first",
    rb"\x28\xb5\x2f\xfd": "a Zstandard file; unpack it first",
    rb"GGUF": "a GGUF file, which tensorzip does not read",
    rb"\x89HDF": "an HDF5 file, which tensorzip does not read",
}


def text_of(head: bytes) -> bytes:
    """The start of a text file, without what editors and servers put before it."""
    return head.removeprefix(codecs.BOM_UTF8).lstrip()


def refusal(head: bytes) -> CorruptDataError:
    """The error for a file that starts with these bytes and is in no format that we read."""
    if not head:
        return CorruptDataError("the file is empty")
    for pattern, description in _IMPOSTORS.items():
        if re.match(pattern, text_of(head), re.DOTALL):
            return CorruptDataError(f"this is {description}")
    return CorruptDataError(f"unknown format: not {_READABLE} (it starts with {head[:16]!r})")
