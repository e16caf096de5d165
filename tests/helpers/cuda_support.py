"""What the tests of the CUDA kernels have in common."""

import re

from support import PACKAGE


def cuda_kernels():
    """The dotted path of each, read from the sources, which cannot be imported without a GPU or a stand-in for one."""
    return {
        ".".join([*path.relative_to(PACKAGE.parent).with_suffix("").parts, name])
        for path in PACKAGE.rglob("cuda/*.py")
        for name in re.findall(r"^@kernel\ndef (\w+)", path.read_text(), re.MULTILINE)
    }
