"""Files that are often found under a model's name, and what to tell whoever has one."""

import codecs
import re

from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats import foreign

_READABLE = ".tzip, safetensors, .npy, .npz, .tflite, a torch, Torch7, Caffe or Paddle checkpoint, or an image"
_FAILED_DOWNLOAD = "not tensors; a download probably failed"
_DESCRIPTIONS = {
    rb"version https://(git-lfs|hawser)": "a Git LFS pointer, not the file that it stands for; run `git lfs pull`",
    rb"(?i)(<\?xml.*?|<!--.*?)?<(!doctype\s+html|html|head|body|title|h1)\b": f"an HTML page, {_FAILED_DOWNLOAD}",
    rb"(?i)(<\?xml[^>]*>\s*)?<error\b": f"an XML document, {_FAILED_DOWNLOAD}",
    rb'\[?\s*\{\s*"(errors?|message|detail)"': f"a JSON document, {_FAILED_DOWNLOAD}",
}


def text_of(head: bytes) -> bytes:
    """The start of a text file, without what editors and servers put before it."""
    return head.removeprefix(codecs.BOM_UTF8).lstrip()


def describe(head: bytes) -> str | None:
    """What a failed download left, if a file that starts with these bytes is that."""
    return next((text for pattern, text in _DESCRIPTIONS.items() if re.match(pattern, text_of(head), re.DOTALL)), None)


def refusal(head: bytes) -> TensorzipError:
    """The error for a file that starts with these bytes and is in no format that we read."""
    if not head:
        return CorruptDataError("the file is empty")
    if description := describe(head):
        return CorruptDataError(f"this is {description}")
    if found := foreign.identify(head):
        return found.refusal()
    return CorruptDataError(f"unknown format: not {_READABLE} (it starts with {head[:16]!r})")
