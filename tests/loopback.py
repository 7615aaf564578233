"""A network namespace with loopback alone, for libraries that would call other machines."""

import fcntl
import shutil
import socket
import struct
import subprocess
import sys

import pytest

SET_INTERFACE_FLAGS, UP = 0x8914, 1


def without_a_network():
    """Gives the words that start a command in such a namespace, or skips the test."""
    for prefix in (["unshare", "-n"], ["unshare", "-rn"]):
        if shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0:
            return prefix
    pytest.skip("no network namespace can be made here, and this test must not run outside one")


def require_loopback_alone():
    """Ends this process unless it is in such a namespace, and switches the loopback on."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network namespace has more than loopback.")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
