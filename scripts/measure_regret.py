"""How much larger the automatic choice is than the best of everything that it could have tried.

    python scripts/measure_regret.py arrays.tzip more.npy

The search skips a step where a sample says that it will not pay. This runs it again with every such gate open, and
with each guess turned the other way. Tune a threshold by the regret that it leaves and the time that it saves.
"""

import argparse
import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tensorzip as tz
from tensorzip.codecs.auto import lz, predictors, search
from tensorzip.codecs.prediction import slices
from tensorzip.codecs.values import exceptions, fields, fixed_point, scaled
from tensorzip.common.dtypes import Array

Setting = tuple[Any, str, Any]
_ALWAYS, _NEVER = (-math.inf,) * 3, (math.inf,) * 3
OPEN_GATES: list[Setting] = [
    (search, "_WORTH_PREDICTING", _ALWAYS),
    (search, "_SURE_OF_PREDICTING", _NEVER),
    (search, "_WORTH_INDEXING", _ALWAYS),
    (predictors, "_WORTH_FITTING", (_ALWAYS, _ALWAYS)),
    (predictors, "_SURE_OF_FITTING", math.inf),
    (predictors, "_MUST_SAVE", (0.0, 0.0, 0.0)),
    (lz, "_REACH", _NEVER),
    (lz, "_FARTHER_MATCHES", math.inf),
]
GUESSES: dict[str, Setting] = {
    "no slices": (slices, "saving", lambda *_: -math.inf),
    "slices": (slices, "saving", lambda *_: math.inf),
    "no table": (fields, "is_table", lambda *_: False),
    "no mosaic": (predictors.Prediction, "is_mosaic", lambda *_: False),
    "channels stay last": (predictors.Prediction, "_has_channels_last", lambda *_: False),
    "no exceptions": (exceptions, "find", lambda *_: None),
    "no decimals": (scaled, "find_decimal", lambda *_: None),
    "no scaling": (scaled, "find", lambda *_: None),
    "no fixed point": (fixed_point, "encode", lambda *_: None),
}


def size_with(array: Array, quality: int, settings: list[Setting]) -> int:
    with contextlib.ExitStack() as stack:
        for setting in settings:
            stack.enter_context(mock.patch.object(*setting))
        return len(tz.compress(array, quality, threads=1))


def alternatives(array: Array, quality: int, at_once: int) -> Iterator[tuple[int, str]]:
    for count in range(at_once + 1):
        for names in itertools.combinations(GUESSES, count):
            settings = OPEN_GATES + [GUESSES[name] for name in names]
            yield size_with(array, quality, settings), ", ".join(names) or "open gates"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", help="anything that tz.load reads")
    parser.add_argument("--quality", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=1, help="how many guesses to turn together")
    args, regrets = parser.parse_args(), []
    for name, array in (item for file in args.files for item in tz.load(file).items()):
        chosen, start = size_with(array, args.quality, []), time.perf_counter()
        size_with(array, args.quality, [])
        seconds = time.perf_counter() - start
        best, how = min([(chosen, "as chosen"), *alternatives(array, args.quality, args.at_once)], key=lambda x: x[0])
        regrets.append(chosen / best)
        print(f"{name:24} {chosen:11,} bytes {1000 * seconds:7.1f} ms  regret {chosen / best - 1:6.1%}  {how}")
    print(f"regret: {statistics.geometric_mean(regrets) - 1:.1%} on average, {max(regrets) - 1:.1%} at worst")


if __name__ == "__main__":
    main()
