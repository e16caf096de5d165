"""The step that pyproject.toml cannot describe: compiling the kernels into the package."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from sysconfig import get_platform

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError


class BuildWithKernels(build_py):
    """If the kernels cannot be built, the package is still whole: it then compiles them as they are called.

    That suits a user's own install. A wheel for others is built with TENSORZIP_RELEASE=1, and then the build fails.
    """

    def run(self) -> None:
        super().run()
        root = Path(__file__).parent if self.editable_mode else Path(self.build_lib)
        environment = {name: value for name, value in os.environ.items() if name != "TENSORZIP_CHECKED"}
        command = [sys.executable, "-B", "-m", "tensorzip.kernels.warmup"]
        done = subprocess.run(command, cwd=root, env=environment, stderr=subprocess.PIPE, errors="replace")
        if done.returncode:
            if os.environ.get("TENSORZIP_RELEASE") == "1":
                raise CompileError(f"the kernels were not built:\n{done.stderr}")
            self.warn(f"the kernels were not built:\n{done.stderr}")
            (folder := root / "tensorzip/kernels/prebuilt").mkdir(exist_ok=True)
            reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            (folder / "failure.txt").write_text(reason, "utf-8")


class PlatformDistribution(Distribution):
    """The kernels are machine code, so the package is not pure Python, though setuptools sees no extension module."""

    def has_ext_modules(self) -> bool:
        return True


class PlatformWheel(bdist_wheel):
    """The kernels are for one system, and for every Python with the stable ABI."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", platform_tag()


def platform_tag() -> str:
    tag = get_platform().replace("-", "_").replace(".", "_")
    if sys.platform == "linux":
        # The kernels are linked as they are loaded, so they name no library and no symbol version. They need only a
        # few functions that every C library has, which tests/kernels/test_objects.py lists.
        return tag.replace("linux", "manylinux_2_17" if platform.libc_ver()[0] == "glibc" else "musllinux_1_2")
    if sys.platform == "darwin":
        return f"macosx_11_0_{platform.machine()}"  # Python may be for both processors, but the kernels are for one.
    return tag


setup(distclass=PlatformDistribution, cmdclass={"build_py": BuildWithKernels, "bdist_wheel": PlatformWheel})
