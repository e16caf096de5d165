import os

import pytest

from tensorzip.common import machine

MIB = 1 << 20
VERSION_2 = {
    "cgroup": "0::/pod/box\n",
    "fs/pod/box/cpu.max": "max 100000\n",
    "fs/pod/box/memory.max": f"{64 * MIB}\n",
    "fs/pod/cpu.max": "250000 100000\n",
    "fs/pod/memory.max": "max\n",
}
VERSION_1 = {  # Inside a container, its own cgroup is mounted as the root.
    "cgroup": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n",
    "fs/cpu/cpu.cfs_quota_us": "300000\n",
    "fs/cpu/cpu.cfs_period_us": "100000\n",
    "fs/memory/memory.limit_in_bytes": f"{64 * MIB}\n",
}
UNLIMITED = VERSION_1 | {"fs/cpu/cpu.cfs_quota_us": "-1\n", "fs/memory/memory.limit_in_bytes": f"{1 << 62}\n"}


@pytest.mark.parametrize(
    ("files", "is_limited"), [(VERSION_2, True), (VERSION_1, True), (UNLIMITED, False), ({}, False)]
)
def test_a_containers_limits(tmp_path, monkeypatch, files, is_limited):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path / "fs")
    monkeypatch.setattr(machine, "_core_quota", machine._core_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    whole = 96, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert (machine.cores(), machine.memory_bytes.__wrapped__()) == ((3, 64 * MIB) if is_limited else whole)
