"""No command deletes or overwrites a file unless its content shows that we wrote it.

A command calls `claim` for each name that it may write, before it changes anything.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from dopa_ext.core.errors import ConfigError

Proof = Callable[[Path], bool]
_HEAD_BYTES = 4096


def begins(pattern: bytes, or_is_empty: bool = False) -> Proof:
    """For files that a regular expression knows by their start. A kill may leave one empty."""
    # An editor may have added a byte order mark.
    expression = re.compile(b"(?:\xef\xbb\xbf)?(?:%b)" % pattern, re.DOTALL)

    def proof(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return bool(expression.match(head)) if head else or_is_empty

    return proof


def is_ours(path: Path, proof: Proof) -> bool:
    """We write plain files only, so a link or a pipe is never ours."""
    try:
        return path.is_file() and not path.is_symlink() and proof(path)
    except OSError:
        return False


def claim(path: Path, proof: Proof, flag: str) -> None:
    """Refuses unless `path` is free or ours. `flag` is the one that chose it."""
    if not is_ours(path, proof) and os.path.lexists(path):
        raise in_the_way(path, flag)


def claim_folder(path: Path, flag: str) -> None:
    """Refuses unless we can write into `path`, or it is free. It may be a link to a folder."""
    if os.path.lexists(path) and not os.path.isdir(path):
        raise in_the_way(path, flag)
    if os.path.isdir(path) and not os.access(path, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot write to the folder {path}. Allow it, or choose another {flag}.")


def in_the_way(path: Path, flag: str) -> ConfigError:
    return ConfigError(
        f"{path} exists, and dopa_ext cannot tell that it wrote it, so it stays as it is. "
        f"Move it away, or choose another {flag}."
    )


def user_path(text: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ of `--flag=~/name` to us."""
    return Path(os.path.expanduser(text))
