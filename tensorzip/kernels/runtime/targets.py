"""The processors that object code is made for."""

import functools
import os
import sys
from typing import Any, NamedTuple

import llvmlite.binding as llvm

CHECKED = os.environ.get("TENSORZIP_CHECKED") == "1"

# What the package's own objects may use. Every processor of level x86-64-v3 also has pclmul.
_BASELINES = {
    "x86_64": ("x86-64-v3", "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+pclmul,+popcnt,+sse4.2,+xsave"),
}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # As LLVM spells them, such as "+avx2,-avx512f".

    def has(self, *features: str) -> bool:
        return {f"+{feature}" for feature in features} <= set(self.features.split(","))

    def lacks(self, other: "Target") -> list[str]:
        """What code for the other target may use, and this one does not have."""
        own = set(self.features.split(","))
        return [each[1:] for each in other.features.split(",") if each.startswith("+") and each not in own]

    def with_features(self, features: str) -> "Target":
        return self._replace(features=",".join(filter(None, (self.features, features))))

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    def machine(self) -> Any:
        if self.architecture == host().architecture:
            llvm.initialize_native_target(), llvm.initialize_native_asmprinter()
        else:
            llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu,
            self.features,
            opt=3,
            reloc="static" if self.architecture == "x86_64" else "default",
            codemodel="jitdefault",
            jit=True,
        )


@functools.cache
def host() -> Target:
    """This processor, or the one that Numba's variables name in its place."""
    cpu, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every system.
            features = ""
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features)


def baseline() -> Target:
    """What nearly every machine of this kind can run."""
    return Target(host().triple, *_BASELINES.get(host().architecture, ("generic", "")))


def abi(target: Target) -> str:
    """All that object code depends on, but for its sources and the processor's features."""
    return f"{sys.platform} {target.architecture} {object.__basicsize__}"  # The last differs without the GIL.
