"""Reads the resident memory of processes."""

import contextlib
import ctypes
import time

import psutil


def own_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)  # Else the buffers that have been freed would count.
    return psutil.Process().memory_info().rss


def family_bytes(process: psutil.Process) -> int:
    """Gives what a process and its descendants hold."""
    with contextlib.suppress(psutil.Error):  # One may have just ended.
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    return 0


def samples_until_exit(process: psutil.Popen) -> list[int]:
    samples = []
    while process.poll() is None:
        samples.append(family_bytes(process))
        time.sleep(0.2)
    return samples
