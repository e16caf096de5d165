"""The cores and the memory that this process may use. In a container they can be far less than the machine's."""

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

libc = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)  # For calls too short to release the GIL.
# `os.environ` raises twice for a name that it lacks, which is a tenth of the time that a small tensor takes.
getenv = libc.getenv
getenv.restype = ctypes.c_char_p


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _core_quota())


@functools.cache
def _core_quota() -> int:
    found = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((math.ceil(quota / period) for quota, period in found), default=sys.maxsize)


@functools.cache
def memory_bytes() -> int:
    if sys.platform == "win32":
        kibibytes = ctypes.c_ulonglong()
        known = ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kibibytes))
        return kibibytes.value * 1024 if known else sys.maxsize
    found = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in found)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that sets them. No limit is written "max" or -1."""
    for group in _cgroups(controller):
        with contextlib.suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (group / name).read_bytes().split()]
            if min(numbers) > 0:
                yield numbers


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of our cgroup and of those above it. Version 2 has no name for its controllers."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (_CGROUPS / controller / each for each in (group, *group.parents))
