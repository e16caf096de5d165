"""The options that several commands share, and the kinds of number that options take."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress

from tensorzip.cli.streams import place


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
    parser.add_argument("--quality", type=whole_number(0, 2), default=1, metavar="0|1|2", help=text)


def add_error_bounds(parser: argparse.ArgumentParser) -> None:
    add, bound = parser.add_mutually_exclusive_group().add_argument, number("above 0", lambda e: 0 < e < math.inf)
    add("--abs-error", type=bound, metavar="E", help="lossy: let each float come back up to E from its value")
    add("--rel-error", type=bound, metavar="E", help="the same, as a share of the range of each tensor")
    add("--pointwise-error", type=bound, metavar="E", help="the same, as a share of each value's own magnitude")


def error_bounds(arguments: argparse.Namespace) -> dict[str, float]:
    """As keywords of `compress`."""
    return {key: bound for key in ("abs_error", "rel_error", "pointwise_error") if (bound := getattr(arguments, key))}


def add_base(parser: argparse.ArgumentParser, text: str = "the checkpoint that a delta was made against") -> None:
    parser.add_argument("--base", type=place, metavar="FILE", help=text)


def add_max_bytes(parser: argparse.ArgumentParser, default: str = "the machine's memory") -> None:
    text = f"refuse a file that decodes to more than this (default: {default})"
    parser.add_argument("--max-bytes", type=whole_number(0), metavar="N", help=text)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-T", "--threads", type=_thread_count, metavar="N", help="threads (default, or 0: one a core)")


def _thread_count(text: str) -> int | None:
    return whole_number(0)(text) or None


def whole_number(lowest: int, highest: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and lowest <= int(text) and (highest is None or int(text) <= highest):
            return int(text)
        end = "up" if highest is None else f"to {highest}"
        raise argparse.ArgumentTypeError(f"must be a whole number from {lowest} {end}, not {text!r}")

    return parse


def number(allowed: str, is_allowed: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if is_allowed(float(text)):
                return float(text)
        raise argparse.ArgumentTypeError(f"must be a number {allowed}, not {text!r}")

    return parse
