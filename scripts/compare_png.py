#!/usr/bin/env python3
"""Compare tensorzip with PNG and other formats. The same as `tensorzip compare`; try --help."""

import sys

try:
    from tensorzip.cli import main
except ModuleNotFoundError as error:
    sys.exit(f"{error.name} is not installed: run `make demo`, or `pip install .` first, in the project's folder")

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
