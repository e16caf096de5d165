import gc
import sys
import weakref

import pytest
from support import run_python

from tensorzip.common import memory


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("tensor", ["weights((64, 1024))", "noise((64, 1024), '>f4')"])
def test_extra_memory_is_at_most_a_tenth_over_the_tensor(tensor):
    code = f"""
        from pathlib import Path
        import numpy as np
        import tensorzip as tz
        from support import noise, weights

        def status(field):
            return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024

        def measured(function, argument):
            before = status("VmRSS:")
            result = function(argument, threads=2)
            print((status("VmHWM:") - before) / array.nbytes)
            return result

        # A broadcast view takes no memory itself, and shows any copy that is made of the whole input.
        array = np.broadcast_to({tensor}, (1024, 64, 1024))
        tz.decompress(tz.compress(array[:16], threads=2), threads=2)
        measured(tz.decompress, measured(tz.compress, array))
    """
    compressing, decompressing = map(float, run_python(code).split())
    assert 0 < compressing <= 1.1
    assert 0.9 < decompressing <= 1.1


def test_a_scratch_block_is_reused_only_when_no_view_is_left_and_is_given_back():
    gc.collect()
    gc.disable()
    try:
        view = memory.buffer(100_000)[5:].view("i1").data
        block, address = weakref.ref(view.obj.base.base.obj), view.obj.ctypes.data - 5
        assert memory.buffer(100_000).ctypes.data != address
        del view
        assert memory.buffer(100_000).ctypes.data == address
    finally:
        gc.enable()
    gc.collect()
    assert block() is None
