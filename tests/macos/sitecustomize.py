"""Hides what Linux has and macOS lacks from every Python process that has this folder on its path.

The names are those that Python's documentation does not list as available on macOS.
"""

import builtins
import errno
import multiprocessing.context
import os
import re
import resource
import select
import signal
import sys
import time

LINUX_ONLY = {
    os: r"sched_.*(affinity|param|scheduler)|posix_fa.*|POSIX_FADV_.*|fdatasync|pipe2|.*xattr"
    r"|memfd.*|eventfd.*|pidfd.*|copy_file_range|splice|getrandom|waitid"
    r"|O_(DIRECT|TMPFILE|PATH|NOATIME)",
    signal: r"sigwaitinfo|sigtimedwait|pidfd.*|SIGRT.*|SIGPWR",
    resource: r"prlimit|RUSAGE_THREAD",
    select: r"epoll",
    time: r"CLOCK_(BOOTTIME|TAI)|pthread_getcpuclockid",
}


class DarwinSys:
    """Only dopa_ext gets this `sys`, since the installed libraries are Linux's builds."""

    platform = "darwin"

    def __getattr__(self, name):
        return getattr(sys, name)

    def __setattr__(self, name, value):
        setattr(sys, name, value)


def is_ours(names):
    return str((names or {}).get("__package__")).partition(".")[0] == "dopa_ext"


def import_for_darwin(name, names=None, *rest, real=builtins.__import__, **named):
    return DarwinSys() if name == "sys" and is_ours(names) else real(name, names, *rest, **named)


def hide_linux(event, arguments):
    reads = event in ("open", "os.listdir", "os.scandir")
    if reads and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])
    if event == "ctypes.dlsym" and arguments[1] == "prctl":
        raise AttributeError("symbol not found: prctl")


if __name__ == "sitecustomize":
    for module, pattern in LINUX_ONLY.items():
        for name in filter(re.compile(pattern).fullmatch, dir(module)):
            delattr(module, name)
    builtins.__import__ = import_for_darwin
    sys.addaudithook(hide_linux)
    default = multiprocessing.context._default_context
    default._default_context = default.get_context("spawn")
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # TensorFlow for macOS is built without oneDNN.
