"""How `tensorzip warmup` ends when it is stopped. tests/kernels has what it compiles."""

import os
import signal
import subprocess
import sys

import pytest

# Each worker imports this script again. It says its id and stalls, as it starts up or in place of compiling.
SCRIPT = """
import os, signal, sys, time
from tensorzip.kernels import warmup
from tensorzip.cli import main

def stall(*_):
    print(os.getpid(), flush=True)
    time.sleep(600)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background inherits an ignored one.
    warmup._compile, warmup.store.find = stall, lambda overload: None
    sys.exit(main(["warmup", "-T", "1"]))
elif sys.argv[1] == "starting":
    stall()
"""


@pytest.mark.parametrize(
    ("stage", "stop", "status", "message"),
    [
        ("starting", lambda command, _: os.killpg(command, signal.SIGINT), 130, "interrupted"),
        ("compiling", lambda command, _: os.killpg(command, signal.SIGINT), 130, "interrupted"),
        ("compiling", lambda command, _: os.kill(command, signal.SIGTERM), 143, "terminated"),
        ("compiling", lambda _, worker: os.kill(worker, signal.SIGKILL), 1, "if memory is short, use -T 1"),
    ],
)
def test_one_line_and_no_worker_left(tmp_path, stage, stop, status, message):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, script, stage], **options) as command:
        try:
            stop(command.pid, int(command.stdout.readline()))
            _, errors = command.communicate(timeout=60)  # The pipes close only when every worker has ended.
        except BaseException:
            os.killpg(command.pid, signal.SIGKILL)
            raise
    _, last = errors.splitlines()
    assert (command.returncode, last.endswith(message)) == (status, True), errors
