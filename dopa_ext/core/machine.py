"""Finds out which cores, memory and GPUs this process may use."""

import math
import os
import platform
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

Device = Literal["auto", "cpu", "gpu"]
Precision = Literal["auto", "float32", "bfloat16"]
Xla = bool | Literal["auto"]

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_PROCESSOR, _DEVICES = Path("/proc/cpuinfo"), Path("/dev")


def usable_cores() -> int:
    """Counts the cores that this process may run on, or gives a cgroup's quota if that is lower."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    limits = [len(os.sched_getaffinity(0))]
    for group in _cgroups("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match " ".join(_read(group / name) for name in files).split():
            case [quota, period] if quota.isdigit():
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def usable_memory() -> int:
    """Gives the machine's memory in bytes, or a cgroup's limit or `ulimit -v` if that is lower."""
    files = ("memory.max", "memory.limit_in_bytes")
    limits = [_read(group / name).strip() for group in _cgroups("memory") for name in files]
    limits.append(str(resource.getrlimit(resource.RLIMIT_AS)[0]))
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def processor_name() -> str:
    return _processor_field("model name") or platform.machine()


def processor_has_bfloat16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(_processor_field("flags").split()))


def has_nvidia_card() -> bool:
    """Says whether the machine has an NVIDIA card that CUDA_VISIBLE_DEVICES does not hide."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    return (allowed.isdecimal() or allowed.startswith(("GPU-", "MIG-"))) and any(
        _DEVICES.glob("nvidia[0-9]*")
    )


def _processor_field(name: str) -> str:
    lines = (line for line in _read(_PROCESSOR).splitlines() if line.startswith(name))
    return next(lines, "").partition(":")[2].strip()


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields this process's cgroup and those above it, where Slurm sets a job's limits."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 names none.
            root, inner = _CGROUPS / (controllers and controller), Path(group.lstrip("/"))
            yield from (root / folder for folder in (inner, *inner.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
