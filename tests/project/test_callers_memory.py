"""The caller's memory may change during a call, and is not held after it."""

import gc
import io
import weakref

import numpy as np
import pytest
from golden.inputs import make_photo
from support import run_python, weights

import tensorzip as tz

RACES = "compressing bounding saving_deltas changing_the_base saving_twins writing_png losing_information decoding"


@pytest.mark.parametrize("race", RACES.split())
def test_another_thread_changes_it(race):
    assert run_python(f"import races; races.{race}(); print('held')").endswith("held")


def write_and_keep_the_archive(tensor, mode="w"):
    tz.save(file := io.BytesIO(), {})
    with tz.open(file, mode, base={"a": tensor}) as archive:
        archive["a"] = tensor.copy()
    return archive


def load_a_delta(tensor):
    tz.save(file := io.BytesIO(), {"a": tensor.copy()}, base={"a": tensor})
    return tz.load(file, base={"a": tensor})


def fail_to_save(tensor):
    with pytest.raises(TypeError):
        tz.save(io.BytesIO(), iter([("a", tensor), ("b", object())]))


CALLS = {
    "compress": tz.compress,
    "compress within a bound": lambda tensor: tz.compress(tensor, rel_error=1e-3),
    "CompressedTensor": tz.CompressedTensor,
    "decompress": lambda tensor: tz.decompress(tz.compress(tensor), out=tensor).shape,
    "save": lambda tensor: tz.save(io.BytesIO(), {"a": tensor, "twin": tensor, "b": np.ones(3)}),
    "save pairs": lambda tensor: tz.save(io.BytesIO(), iter([("a", tensor), ("twin", tensor)])),
    "save_state": lambda tensor: tz.save_state(io.BytesIO(), {"a": [tensor, tensor]}),
    "as a state's base": lambda tensor: tz.save_state(io.BytesIO(), [tensor.copy()], base=[tensor]),
    "open to write": write_and_keep_the_archive,
    "open to add": lambda tensor: write_and_keep_the_archive(tensor, "a"),
    "load": load_a_delta,
    "a failed save": fail_to_save,
    "sub_filter": tz.sub_filter,
    "bin_weights": lambda tensor: tz.bin_weights(tensor, 2),
}
PICTURE_CALLS = {
    "quantize": tz.quantize,
    "quantize a list": lambda picture: tz.quantize([picture, picture], shared_palette=True),
    "to_png": tz.to_png,
    "fractal": tz.fractal.encode,
}


@pytest.mark.parametrize("name", CALLS | PICTURE_CALLS)
def test_a_call_that_has_returned_holds_no_tensor(name):
    call, make = (
        (CALLS[name], lambda: weights(600_000)) if name in CALLS else (PICTURE_CALLS[name], lambda: make_photo(99, 99))
    )
    call(make())  # Compiling and importing leave garbage of their own.
    gc.disable()
    try:
        reference = weakref.ref(tensor := make())
        results = [call(tensor)]
        del tensor
        assert reference() is None, f"while {type(results[0])} was kept"
    finally:
        gc.enable()


@pytest.mark.parametrize("call", ["tz.save(io.BytesIO(), {'a': np.arange(9999)})", "tz.quantize(np.eye(99))"])
def test_children_forked_all_through_another_threads_first_call_work(call):
    code = f"""
        import io, os, signal, threading, time, numpy as np, tensorzip as tz
        (thread := threading.Thread(target=lambda: {call})).start()
        children = []
        while thread.is_alive() and len(children) < 12:
            time.sleep(0.003)
            children.append(os.fork())
            if not children[-1]:
                signal.alarm(60)
                {call}
                os._exit(0)
        print({{os.waitpid(child, 0)[1] for child in children}})
    """
    assert run_python(code) == "{0}"
