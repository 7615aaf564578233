"""Keeps a second process out of a folder. The system frees a lock however its holder ends."""

import contextlib
import errno
import fcntl
from collections.abc import Iterator
from pathlib import Path

from dopa_ext.core.errors import ConfigError

_LOCK = ".lock"  # We never write to this file or delete it, so a user's own would be unharmed.
IN_USE = ".dopa_ext-in-use"  # This empty folder is the lock where the file system has none.
# NFS gives EBADF for a folder. The last two are one number on Linux, and two on macOS.
_NO_LOCKS_HERE = (errno.EBADF, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a run's or a sweep's lock inside the block, and makes its folder if need be."""
    busy = f"Another process is training in {folder}. Wait for it or stop it"
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context((folder / _LOCK).open("ab"))
            stack.enter_context(holding(file.fileno(), folder / IN_USE, busy))
        except OSError as error:
            raise ConfigError(
                f"cannot write to {error.filename or folder}: {error.strerror}. "
                "Choose another --base_dir."
            ) from None
        yield


@contextlib.contextmanager
def holding(descriptor: int, marker: Path, busy: str) -> Iterator[None]:
    """Locks an open file or folder, or refuses with the words `busy`.

    Some Lustre and NFS mounts have no locks. There the holder makes the folder `marker`, which only
    one process can do. A kill leaves it behind, and no other machine can tell that from a holder.
    """
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A process that an environment forks would otherwise keep the lock.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        except BlockingIOError:
            raise ConfigError(f"{busy}.") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                raise
            try:
                marker.mkdir()
            except FileExistsError:
                raise ConfigError(f"{busy}. If it was killed, remove {marker}.") from None
            stack.callback(_remove, marker)
        yield


def _remove(marker: Path) -> None:
    with contextlib.suppress(OSError):  # A draft's marker has gone with the draft.
        marker.rmdir()


def is_locked(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
