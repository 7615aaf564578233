"""Keeps a second process out of a folder. The system frees a lock however its holder ends."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from dopa_ext.core.errors import ConfigError

_LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, if need be."""
    lock = _lock(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise ConfigError(
            f"Another process is training in {folder}. Wait for it or stop it, "
            "or use another --base_dir."
        ) from None
    except OSError as error:
        raise ConfigError(
            f"cannot write to the folder {folder}: {error.strerror}. Choose another --base_dir."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    if not (folder / _LOCK).is_file():
        return False
    try:
        with _lock(folder):
            return False
    except filelock.Timeout:
        return True


def _lock(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / _LOCK, blocking=False)
