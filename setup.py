"""The step that pyproject.toml cannot describe: compiling the kernels into the package."""

import os
import subprocess
import sys
from pathlib import Path
from sysconfig import get_platform

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithKernels(build_py):
    """If the kernels cannot be built, the package is still whole: it then compiles them as they are called."""

    def run(self) -> None:
        super().run()
        root = Path(__file__).parent if self.editable_mode else Path(self.build_lib)
        environment = {name: value for name, value in os.environ.items() if name != "TENSORZIP_CHECKED"}
        command = [sys.executable, "-B", "-m", "tensorzip.kernels.warmup"]
        done = subprocess.run(command, cwd=root, env=environment, stderr=subprocess.PIPE, errors="replace")
        if done.returncode:
            self.warn(f"the kernels were not built:\n{done.stderr}")
            (folder := root / "tensorzip/kernels/prebuilt").mkdir(exist_ok=True)
            reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            (folder / "failure.txt").write_text(reason, "utf-8")


class PlatformWheel(bdist_wheel):
    """The kernels are for one system, and for every Python with the stable ABI."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", get_platform().replace("-", "_").replace(".", "_")


setup(cmdclass={"build_py": BuildWithKernels, "bdist_wheel": PlatformWheel})
