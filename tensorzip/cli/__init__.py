"""The `tensorzip` command. Each module in `_COMMANDS` has `add_parser` and `run`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tensorzip import __version__
from tensorzip.cli import compare
from tensorzip.cli.messages import describe, explaining_compilation, say

_COMMANDS = (compare,)

# The last two are what a shell reports of a program that SIGINT or SIGPIPE ended.
_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"{message} (see `{self.prog} --help`)")
        raise SystemExit(_MISUSED)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one line on stderr, never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the terminal's encoding
    previous_hook, sys.unraisablehook = sys.unraisablehook, _stop_if_interrupted
    try:
        return _run(argv)
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritable_output()
        say("the output pipe was closed")
        return _PIPE_CLOSED
    except Exception as error:
        _drop_unwritable_output()
        say(describe(error))
        return _FAILED
    finally:
        sys.unraisablehook = previous_hook


def _run(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        with explaining_compilation():
            return int(arguments.run(arguments))
    finally:
        sys.stdout.flush()  # while a failure to write can still be reported


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tensorzip", description="Fast lossless compression for weights, images and other arrays.")
    parser.add_argument("--version", action="version", version=f"tensorzip {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands.add_parser).set_defaults(run=command.run)
    return parser


def _drop_unwritable_output() -> None:
    """Python flushes stdout again on exit, and would complain at length if that failed."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _stop_if_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C during compilation tends to land in a callback from LLVM, where Python would print it and carry on."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        say("interrupted")
        os._exit(_INTERRUPTED)
    sys.__unraisablehook__(unraisable)
