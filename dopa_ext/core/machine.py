"""What this process may use of the machine."""

import os
import platform
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_memory() -> int:
    """Bytes of memory: the machine's, or the container's limit if that is lower."""
    limits = [_read(path).strip() for path in _CONTAINER_LIMITS]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def processor_name() -> str:
    return _processor_field("model name") or platform.machine()


def processor_has_bfloat16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(_processor_field("flags").split()))


def _processor_field(name: str) -> str:
    lines = (line for line in _read("/proc/cpuinfo").splitlines() if line.startswith(name))
    return next(lines, "").partition(":")[2].strip()


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
