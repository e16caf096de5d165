"""The names that an archive may not have."""

import os
from pathlib import Path
from typing import Any

from tensorzip.files import inputs
from tensorzip.formats.model import TENSOR_SUFFIXES


def check_for_archive(file: Any) -> None:
    """Other programs go by such a name, and would fail on the file long after its tensors are gone."""
    if (path := inputs.path_behind(file)) is None:
        return
    for name in path.name, os.path.realpath(path) if isinstance(path, Path) else "":  # A link is written through.
        if suffix := next((suffix for suffix in TENSOR_SUFFIXES if name.lower().endswith(suffix)), None):
            raise ValueError(
                f"{name!r} would be a .tzip archive, which no reader of {suffix} files opens; "
                f"end the name in .tzip, and use `tensorzip convert` for a real {suffix} file"
            )
