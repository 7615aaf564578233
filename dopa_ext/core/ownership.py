"""No command deletes or overwrites a file unless a signature or a manifest says that we wrote it.

A command calls `claim` for each name that it may write, before it changes anything.
"""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from dopa_ext.core.errors import ConfigError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Proof = Callable[[Path], bool]
FINDERS_CACHE = ".DS_Store"  # A Mac puts this into every folder that a user looks at.
_HEAD_BYTES = 4096
_MANIFEST_HEADING = b"# dopa_ext wrote these files, and replaces each only while it is unchanged."


def begins(pattern: bytes, or_is_empty: bool = False) -> Proof:
    """Knows a file by the signature at its start. A kill may leave a new file empty."""
    # An editor may have added a byte order mark.
    expression = re.compile(b"(?:\xef\xbb\xbf)?(?:%b)" % pattern, re.DOTALL)

    def proof(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return bool(expression.match(head)) if head else or_is_empty

    return proof


class Manifest:
    """Lists the files that we wrote into a folder, with their digests, as `sha256sum` does."""

    def __init__(self, folder: Path, flag: str) -> None:
        self._folder, self.path = folder, folder / ".dopa_ext.sha256"
        claim(self.path, begins(_MANIFEST_HEADING), flag)
        self._lines = self.path.read_bytes().splitlines()[1:] if self.path.exists() else []

    def lists(self, path: Path) -> bool:
        """This is the proof for a file in the folder."""
        return path == self.path or self._line(path, path.read_bytes()) in self._lines

    def text_with(self, files: Mapping[Path, bytes]) -> bytes:
        """What is there now stays listed, so that a kill between two writes disowns no file."""
        listed = (self._folder / os.fsdecode(line.partition(b"  ")[2]) for line in self._lines)
        present = {path: path.read_bytes() for path in listed if is_ours(path, self.lists)}
        lines = {self._line(path, data) for path, data in [*present.items(), *files.items()]}
        return b"\n".join([_MANIFEST_HEADING, *sorted(lines), b""])

    def _line(self, path: Path, data: bytes) -> bytes:
        name = os.path.relpath(path, self._folder)
        return os.fsencode(f"{hashlib.sha256(data).hexdigest()}  {name}")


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
