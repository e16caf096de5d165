import io

import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats import numpy


def saved(array, version=None):
    file = io.BytesIO()
    npy.write_array(file, array, version)
    return file.getvalue()


def read(data):
    return numpy.read(io.BytesIO(data))


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.arange(6, dtype=">f4").reshape(2, 3).T, (1, 0)),
        (np.array(7), (2, 0)),
        (np.empty((0, 3)), (1, 0)),
        (np.ones(2, [("重さ", "f4"), ("name", "U3")]), (3, 0)),
    ],
)
def test_reads_what_numpy_writes(array, version):
    data = saved(array, version)
    assert numpy.matches(data[:32])
    assert_array_equal(read(data), array, strict=True)


@pytest.mark.parametrize("dtype", [object, [("field", object)]])
def test_never_unpickles(dtype):
    with pytest.raises(TensorzipError, match="pickled"):
        read(saved(np.zeros(1, dtype)))


def test_refuses_a_file_of_any_other_length():
    data = saved(np.arange(3))
    for damaged in [data + b"\0", *(data[:length] for length in range(len(data)))]:
        with pytest.raises(CorruptDataError):
            read(damaged)


def test_refuses_a_huge_claim_before_allocating():
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**50,)})
    with pytest.raises(CorruptDataError, match="but 0 follow"):
        numpy.read(file)


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b"(3,)", b"(3,(", "damaged"), (b"<i8", b"<z8", "damaged"), (b"Y\1", b"Y\7", "7.0")]
)
def test_names_the_fault_in_a_header(old, new, message):
    with pytest.raises(TensorzipError, match=message):
        read(saved(np.arange(3, dtype="<i8")).replace(old, new))
