"""Benchmarks for asv: `make bench`, or `asv continuous A B` between two commits. All run on one thread."""

import importlib
import os
import sys

import numpy as np

import tensorzip as tz

# asv forks each benchmark from a process that has imported this package. Loading a first kernel here, once,
# saves that wait in each, and puts the loader in the baseline of every peak-memory figure alike.
tz.sub_filter(np.zeros(64, np.uint8), threads=1)

# Importing torch once saves minutes too, but swamps those figures. So it is for runs that only check the benchmarks.
if "run_server" in sys.argv:  # asv's fork server. Its other processes would only be slowed.
    for module in os.environ.get("BENCHMARKS_PRELOAD", "").split():
        importlib.import_module(module)
