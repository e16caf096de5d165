"""The `tensorzip` command. Each of `_COMMANDS` is a module of `commands`; the other modules are what those share."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NoReturn

from tensorzip.cli import parsing, progress, signals
from tensorzip.cli.messages import UsageError, describe, explaining_compilation, say, saying_warnings
from tensorzip.errors import BackendError, TensorzipError
from tensorzip.io import watching

_COMMANDS = {
    "compress": "compress files, to be restored byte for byte",
    "decompress": "restore the files that `compress` was given",
    "convert": "move tensors or pixels to another format",
    "quantize": "reduce images to a palette, as PNG or GIF",
    "fractal": "encode images with the lossy fractal codec, or decode them",
    "tflite": "compress a model for TensorFlow Lite Micro",
    "info": "list the tensors in files",
    "verify": "check archives for damage",
    "salvage": "rescue whatever is intact in a damaged archive",
    "compare": "measure size and speed beside other formats",
    "backends": "show which processors tensorzip can use, and why",
    "warmup": "compile every kernel ahead of its first use",
}
_EXAMPLES = """\
  tensorzip compress model.safetensors          writes model.safetensors.tzip
  tensorzip decompress model.safetensors.tzip   gives back the identical file
  tensorzip convert photos/ photos.tzip
  tensorzip compress --help                     the options of one command
"""

_FAILED, _PIPE_CLOSED = 1, 141  # the last is what a shell reports of a program that SIGPIPE ended


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one line on stderr, never a traceback."""
    if argv is None:
        _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the terminal's encoding
    try:
        with signals.unwinding(), saying_warnings(), explaining_compilation():
            return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt as interruption:
        if argv is None:
            signals.end_now(interruption)
        return signals.report(interruption)
    except BrokenPipeError:
        _drop_unwritable_output()
        say("the output pipe was closed")
        return _PIPE_CLOSED
    except Exception as error:
        _drop_unwritable_output()
        say(describe(error))
        return _FAILED


def _tune_process() -> None:
    """Settings for a short life, in a process that is ours alone. They must come before NumPy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the cores that we need
    gc.set_threshold(500_000)  # importing NumPy and Numba makes many objects and no garbage
    atexit.register(gc.freeze)  # nor need they be searched at exit


def _run(argv: Sequence[str]) -> int:
    try:
        if not argv or argv[0] not in _COMMANDS:
            _answer_without_a_command(argv)
        name, *rest = argv
        command = import_module(f"{__name__}.commands.{name}")  # this one alone, as imports take much of a run
        parser = parsing.Parser(f"tensorzip {name}", command.DESCRIPTION, command.EXAMPLES)
        command.add_arguments(parser)
        arguments = parser.read(rest)
        _check_environment()
        from tensorzip.common import float_modes  # not sooner, as it imports NumPy

        try:
            with watching.by(partial(progress.bar, quiet=getattr(arguments, "quiet", False))):
                return int(float_modes.standard(command.run)(arguments))
        except UsageError as error:
            parser.error(str(error))
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):  # then it may be stuck on a full pipe
            sys.stdout.flush()  # while a failure to write can still be reported


def _answer_without_a_command(argv: Sequence[str]) -> NoReturn:
    """Print the help, the version or the mistake, and exit."""
    parser = parsing.Parser("tensorzip", "Fast lossless compression for weights, images and other arrays.", _EXAMPLES)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", parser_class=argparse.ArgumentParser)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    if not argv:
        parser.error(f"name a command: {', '.join(_COMMANDS)}")
    if argv[0] in ("-h", "--help", "-V", "--version"):
        parser.parse_args(argv[:1])
    parser.error(parsing.not_a_command(argv[0], _COMMANDS))


def _check_environment() -> None:
    """A wrong variable is reported once, and not as the fault of each file."""
    from tensorzip import backend
    from tensorzip.backend import threads

    try:
        threads.default_count()
        with suppress(BackendError):  # a missing GPU stops only the commands that would use it
            backend.check("auto")
    except ValueError as error:
        raise TensorzipError(str(error)) from error


def _drop_unwritable_output() -> None:
    """Python flushes stdout again on exit, and would complain at length if that failed."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
