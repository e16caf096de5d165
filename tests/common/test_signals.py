"""Saving at awkward moments of a process's life. A hang ends in a traceback from `faulthandler`."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import assert_same, noise, run_python

import tensorzip as tz

START = """
import atexit, faulthandler, io, logging, random, signal, threading
import numpy as np
import tensorzip as tz
faulthandler.dump_traceback_later(300, exit=True)
def save(*_):
    tz.save("out", {"x": np.arange(600_000)}, threads=2)
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "moment",
    [
        "atexit.register(save)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), save())).start()",
        "signal.signal(signal.SIGTERM, save); signal.raise_signal(signal.SIGTERM)",
        "signal.signal(signal.SIGALRM, save); signal.setitimer(0, 0.02); tz.save(io.BytesIO(), {'x': np.arange(99)})"
        "; signal.getitimer(0)[0] and save()",
    ],
)
def test_the_first_save_of_a_process(moment):
    run_python(START + moment)
    assert_same(tz.load("out")["x"], np.arange(600_000))


def test_ctrl_c_at_any_moment_leaves_the_pool_working():
    code = """
state = {str(n): np.random.rand(2000) for n in range(100)}
tz.save(expected := io.BytesIO(), state)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(600):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-3))
        for _ in range(20):
            tz.save(io.BytesIO(), state, threads=random.choice([None, 3]))
    except KeyboardInterrupt:
        pass
tz.save(found := io.BytesIO(), state)
print(found.getvalue() == expected.getvalue(), tz.backend.threads._borrowed)
"""
    assert run_python(START + code) == "True {}"


def test_a_signal_handler_that_interrupts_a_call_spoils_neither():
    code = """
arrays = [np.tile(np.random.rand(99), 3000), np.cumsum(np.random.randint(0, 9, 300_000))]
opened = tz.open(io.BytesIO(tz.compress(arrays[0])))
results = []
def check():
    results.extend(np.array_equal(tz.decompress(tz.compress(each, threads=2)), each) for each in arrays)
    results.append(np.array_equal(opened["tensor"].decompress(threads=1), arrays[0]))
def handle(*_):
    check()
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3) * (len(results) < 600))
check()
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 1e-3)
while len(results) < 700:
    check()
print(all(results))
"""
    assert run_python(START + code) == "True"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_ends_while_its_reader_has_stalled(number):
    np.save("a.npy", noise(9_000_000))
    program = "import signal as s, runpy; s.signal(s.SIGINT, s.default_int_handler); runpy.run_module('tensorzip', run_name='__main__')"  # noqa: E501
    line = [sys.executable, "-c", program, "compress", "-c", "-T2", "a.npy"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.read(1_100_000)
        os.kill(child.pid, number)
        assert child.wait(120) == 128 + number
