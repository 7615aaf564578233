"""The names that a user gives to folders of runs."""

from collections.abc import Sequence
from pathlib import Path

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path

_MAX_LENGTH = 200


def read_labels(texts: Sequence[str], folders: Sequence[Path]) -> dict[Path, str]:
    """From 'FOLDER=TEXT', by resolved folder. Both may hold '=', as a sweep's folders do."""
    labels = {}
    for text in texts:
        splits = [(text[:i], text[i + 1 :].strip()) for i, c in enumerate(text) if c == "=" and i]
        found = [
            (path.resolve(), label)
            for name, label in reversed(splits)
            for path in (user_path(name), *(folder / name for folder in folders))
            if len(name) < 1000 and label and _is_folder(path)
        ]
        if not found:
            raise ConfigError(
                f"--label {text!r} names no folder and text. Write FOLDER=TEXT, with the folder of "
                "a run or a sweep."
            )
        folder, label = found[0]
        if len(label) > _MAX_LENGTH or not label.isprintable():
            raise ConfigError(
                f"The --label of {folder.name} must be one line of at most {_MAX_LENGTH} printable "
                "characters. Shorten it."
            )
        labels[folder] = label
    return labels


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # A label's text is no name of a file, and may be too long for one.
        return False
