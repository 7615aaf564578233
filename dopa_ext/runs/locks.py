"""Keeps a second process out of a folder. The system frees a lock however its holder ends."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from dopa_ext.core.errors import ConfigError

_LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise ConfigError(
            f"cannot write to the folder {folder}: {error.strerror}. Choose another --base_dir."
        ) from None
    try:
        if not _acquire(descriptor):
            raise ConfigError(
                f"Another process is training in {folder}. Wait for it or stop it, "
                "or use another --base_dir."
            )
        yield
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    if not (folder / _LOCK).is_file():
        return False
    with (folder / _LOCK).open("ab") as file:
        return not _acquire(file.fileno())


def _acquire(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
