"""Turns state into the bytes of an .npz file, without pickles, and writes files durably."""

import contextlib
import io
import json
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dopa_ext.core.drafts import sync
from dopa_ext.core.errors import RunError
from dopa_ext.core.state import Segment, State

# A state file is a zip file whose first entry is the tree.
SIGNATURE = rb"PK\x03\x04.{26}tree\.npy"
_TREE, _ARRAY, _SEGMENT = "tree", "$array", "$segment"

OnSegment = Callable[[Segment], None]


def encode(state: State, on_segment: OnSegment | None = None) -> bytes:
    """Gives an .npz file, whose entry 'tree' is JSON in which {"$array": name} names an entry."""
    arrays: dict[str, Any] = {}
    tree = np.frombuffer(json.dumps(_skeleton(state, arrays, on_segment)).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **{_TREE: tree}, **arrays)
    return buffer.getvalue()


def _skeleton(node: Any, arrays: dict[str, Any], on_segment: OnSegment | None) -> Any:
    """Gives `node` as JSON values, and moves its arrays into `arrays`.

    As a recursive closure this would be a cycle, which would keep `arrays` long after the save.
    """
    if isinstance(node, Segment) and on_segment is not None:
        on_segment(node)
        return {_SEGMENT: node.key}
    if isinstance(node, np.ndarray):
        arrays[name := str(len(arrays))] = node
        return {_ARRAY: name}
    if isinstance(node, dict):
        return {key: _skeleton(child, arrays, on_segment) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return [_skeleton(child, arrays, on_segment) for child in node]
    return node.item() if isinstance(node, np.generic) else node


def decode(data: bytes, segment: Callable[[str], Segment] | None = None) -> State:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:

        def revive(node: dict[str, Any]) -> Any:
            if _SEGMENT in node and segment is not None:
                return segment(node[_SEGMENT])
            return arrays[node[_ARRAY]] if _ARRAY in node else node

        return json.loads(arrays[_TREE].tobytes(), object_hook=revive)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turns an OSError into a message. Wrap only our writes, so that others keep a traceback."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Writing to {folder} failed: {error.strerror}. The last checkpoint is intact. "
            "Make room or allow it, and run the same command again."
        ) from None


def write_durably(path: Path, data: bytes) -> None:
    """Writes a new file through to the disk. The name must be free."""
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_durably(path: Path, data: bytes) -> None:
    """Replaces a file so that a reader, even after a crash, finds the old content or the new."""
    # Dopamine's log reader trips over any other file whose name starts with log_.
    temporary = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        write_durably(temporary, data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync(path.parent)
