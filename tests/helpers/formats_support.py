"""What the tests of other people's formats share."""

import io
import zipfile
from contextlib import ExitStack

import numpy as np
from support import assert_same

from tensorzip.common import dtypes
from tensorzip.formats import detect


class Pipe(io.RawIOBase):
    """A file that can only be written to."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data
        return len(data)


def read(data, max_bytes=None):
    return detect.read(io.BytesIO(data), None, ExitStack(), max_bytes)


def locate(data):
    return detect.locate(io.BytesIO(data))


def arrays_of(checkpoint):
    return {name: source[...].view(dtypes.resolve(source.dtype)) for name, source in checkpoint.tensors.items()}


def array_at(data, span):
    array = np.ndarray(span.shape, dtypes.resolve(span.dtype), data[span.start : span.stop])
    return array.T if span.transposed else array


def assert_located(data, tensors):
    found = locate(data)
    assert found.is_complete
    assert sorted(span.name for span in found.spans) == sorted(tensors)
    for span in found.spans:
        assert_same(array_at(data, span), tensors[span.name])


def zip_of(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return file.getvalue()
