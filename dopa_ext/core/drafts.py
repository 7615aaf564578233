"""A command writes its results into a draft, which takes their place only when it is whole.

A full disk or a signal removes the draft, and leaves the earlier results as they were. A kill
leaves the draft, which the same command then removes.
"""

import contextlib
import errno
import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.locks import IN_USE, holding
from dopa_ext.core.signals import on_stop_signals

SUFFIX = ".dopa_ext-draft"  # A folder whose name ends like this is ours.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def draft_in(folder: Path, name: str) -> Iterator[Path]:
    """Gives an empty folder, whose content moves into `folder` if the block ends well.

    Only one process at a time has the draft of a `name`. The caller must have claimed the names
    that it writes.
    """
    draft = folder.absolute() / f".{name[:50]}{SUFFIX}"
    new_parents = [parent for parent in draft.parents if not os.path.lexists(parent)]
    is_whole = False

    def discard() -> None:
        shutil.rmtree(draft, ignore_errors=True)
        for parent in new_parents:
            with contextlib.suppress(OSError):  # It holds the results.
                parent.rmdir()

    def stop(number: int) -> None:
        """The handler ends the process itself, since native libraries swallow exceptions."""
        if not is_whole:
            discard()
            line = f"Stopped by {signal.Signals(number).name}. Nothing in {folder} has changed.\n"
            with contextlib.suppress(OSError):
                stderr.write(os.fsencode(line))
            os._exit(128 + number)

    try:
        # A signal may come while TensorFlow's output is being held back.
        with open(os.dup(2), "wb", 0) as stderr, _reserved(draft), on_stop_signals(stop):
            try:
                yield draft
                for path in draft.rglob("*"):
                    sync(path)
                is_whole = True
                _publish(draft)
            finally:
                discard()
    except OSError as error:
        if error.errno not in NO_ROOM:  # An environment's own error keeps its traceback.
            raise
        raise write_failure(folder, os.strerror(error.errno)) from None


def write_files(folder: Path, name: str, files: Mapping[str, bytes]) -> None:
    """Writes all of `files` into `folder`, or none."""
    with draft_in(folder, name) as draft:
        for file_name, data in files.items():
            (draft / file_name).write_bytes(data)


def write_failure(place: Path, reason: str) -> RunError:
    return RunError(
        f"Writing to {place} failed: {reason}. What was there is intact. Make room, and run the "
        "same command again."
    )


def sync(path: Path) -> None:
    """Writes a file, or a folder's list of names, through to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _publish(draft: Path) -> None:
    """A manifest's name begins with a dot, so it moves before the files that it lists."""
    for path in _content(draft):
        target = draft.parent / path.name
        if target.is_dir():
            target.rename(draft / SUFFIX)
        path.replace(target)
    sync(draft.parent)


@contextlib.contextmanager
def _reserved(draft: Path) -> Iterator[None]:
    """Makes the draft's folder or empties it, and locks it. A kill frees the lock."""
    try:
        draft.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(draft, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        raise ConfigError(
            f"cannot write to {draft.parent}: {error.strerror}. Allow it, or choose another."
        ) from None
    busy = f"Another process is writing to {draft.parent}. Wait for it or stop it"
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor)
        stack.enter_context(holding(descriptor, draft / IN_USE, busy))
        for path in _content(draft):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        yield


def _content(draft: Path) -> list[Path]:
    return sorted(path for path in draft.iterdir() if path.name != IN_USE)
