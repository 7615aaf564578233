"""Keeps a second process out of a folder. The system frees a lock however its holder ends."""

import contextlib
import errno
import fcntl
import logging
from collections.abc import Iterator
from pathlib import Path

from dopa_ext.core.errors import ConfigError

_LOCK = ".lock"  # We never write to this file or delete it, so a user's own would be unharmed.
# The last two are one number on Linux, and two on macOS.
_NO_LOCKS_HERE = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder's lock inside the block, and makes the folder if need be."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context((folder / _LOCK).open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A process that an environment forks would otherwise keep the lock.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        except BlockingIOError:
            raise ConfigError(
                f"Another process is training in {folder}. Wait for it or stop it, "
                "or use another --base_dir."
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                raise ConfigError(
                    f"cannot write to {error.filename or folder}: {error.strerror}. "
                    "Choose another --base_dir."
                ) from None
            logging.warning(
                f"The file system of {folder} has no locks ({error.strerror}), so nothing keeps a "
                "second process out. Start this command only once at a time."
            )
        yield


def is_locked(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
