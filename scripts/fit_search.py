"""Fit the fractional numbers of a row of `QUALITIES`, on generated arrays and on any that you give.

    python scripts/fit_search.py --quality 1 arrays.tzip more.npy

It moves one number at a time for as long as that lowers the loss: the logarithm of the size, plus a penalty on the
logarithm of the work, which is the bytes that go through the coders. Every other array is held out. Adopt a row only if
its loss is lower on those too.
"""

import argparse
import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

from generated.arrays import KINDS, make
from generated.work import measure

import tensorzip as tz
from tensorzip.codecs.auto import search
from tensorzip.codecs.auto.bidding import QUALITIES, Quality
from tensorzip.common.dtypes import Array

# `taps` and `screen` are left out, since they pay for the time of decoding, which the loss does not see.
STEPS = {"doubt": 0.03, "hope": 0.05, "gaps": 0.5}
PENALTIES = (0.2, 0.05, 0.01)  # For each quality, the share of size that is worth as much as that share of work.
SIZES = (3000, 200_000)
LEAST_GAIN = 5e-4


class Score(NamedTuple):
    """Means of logarithms."""

    size: float
    work: float
    loss: float


def score(row: Quality, arrays: list[Array]) -> Score:
    with mock.patch.object(search, "QUALITIES", dict.fromkeys(range(len(QUALITIES)), row)):
        results = [measure(array, row.level) for array in arrays]
    size, work = (statistics.fmean(math.log1p(each) for each in column) for column in zip(*results, strict=True))
    return Score(size, work, size + PENALTIES[row.level] * work)


def neighbours(row: Quality) -> Iterator[Quality]:
    for name, step in STEPS.items():
        for value in getattr(row, name) - step, getattr(row, name) + step:
            if value >= 0 or name == "doubt":
                yield row._replace(**{name: round(value, 3)})


def fit(row: Quality, arrays: list[Array], rounds: int) -> Quality:
    loss = score(row, arrays).loss
    for _ in range(rounds):
        least, best = min((score(other, arrays).loss, other) for other in neighbours(row))
        if least > loss - LEAST_GAIN:
            break
        loss, row = least, best
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="anything that tz.load reads")
    parser.add_argument("--quality", type=int, default=1, choices=range(len(QUALITIES)))
    parser.add_argument("--seeds", type=int, default=4, help="how many arrays to generate of each kind and size")
    parser.add_argument("--rounds", type=int, default=4, help="the most moves to make")
    args = parser.parse_args()
    arrays = [make(kind, seed, size) for kind in KINDS for size in SIZES for seed in range(args.seeds)]
    arrays += [array for file in args.files for array in tz.load(file).values()]
    if len(arrays) < 2:
        parser.error("it takes two arrays at least, since half are held out")
    present = QUALITIES[args.quality]
    fitted = fit(present, arrays[::2], args.rounds)
    print(f"present: {present}\nfitted:  {fitted}")
    for name, half in ("fitting", arrays[::2]), ("held out", arrays[1::2]):
        changes = (math.expm1(new - old) for new, old in zip(score(fitted, half), score(present, half), strict=True))
        print("{}: {} arrays, size {:+.2%}, work {:+.2%}, loss {:+.2%}".format(name, len(half), *changes))


if __name__ == "__main__":
    main()
