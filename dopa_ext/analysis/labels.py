"""Each --label gives a name to a folder of runs."""

import os
from collections.abc import Sequence
from pathlib import Path

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path

_MAX_LENGTH = 200


def read_labels(texts: Sequence[str], folders: Sequence[Path]) -> dict[Path, str]:
    """Reads 'FOLDER=TEXT'. Both parts may hold '=', as the folders of a sweep do."""
    labels = {}
    for text in texts:
        splits = [(text[:i], text[i + 1 :].strip()) for i, c in enumerate(text) if c == "=" and i]
        found = [
            (path.resolve(), label)
            for name, label in reversed(splits)
            for path in (user_path(name), *(folder / name for folder in folders))
            if label and os.path.isdir(path)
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
