"""The options that several commands share."""

import argparse
from pathlib import Path


def add_inputs(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("inputs", nargs="*", default=["-"], metavar="FILE", help=f"{what}; - or none is standard input")


def add_destination(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-o", "--output", metavar="OUT", help="the file to write; - is standard output")
    group.add_argument("-c", "--stdout", dest="output", action="store_const", const="-", help="the same as -o -")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--force", action="store_true", help="overwrite a file, or write binary to a terminal")


def add_writing(parser: argparse.ArgumentParser) -> None:
    add_force(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")


def add_quality(parser: argparse.ArgumentParser) -> None:
    text = "0 is fastest and 2 smallest; all are lossless (default: 1)"
    parser.add_argument("--quality", type=int, choices=(0, 1, 2), default=1, help=text)


def add_base(parser: argparse.ArgumentParser, text: str = "the checkpoint that a delta was made against") -> None:
    parser.add_argument("--base", type=Path, metavar="FILE", help=text)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-T", "--threads", type=_thread_count, metavar="N", help="threads (default, or 0: one a core)")


def _thread_count(text: str) -> int | None:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 up, not {text!r}")
    return int(text) or None
