"""Checkpoints: immutable files, and a manifest that lists them with their checksums.

A checkpoint exists from the moment its manifest does. docs/run-folder.md has the format.
"""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.state import Segment, State
from dopa_ext.runs import state_files

FORMAT_VERSION = 1

Entry = dict[str, str]  # "file", relative to checkpoints/, and "sha256".
Manifest = dict[str, Any]
Result = TypeVar("Result")

_OUR_FILE = re.compile(r"(\d{6,})\.(manifest\.json|[\w-]+\.npz)")


class _Damaged(Exception):
    """Names the file, and what is wrong with it."""


class Checkpoints:
    def __init__(self, base_dir: Path) -> None:
        self.folder = base_dir / "checkpoints"
        self._current: Manifest | None = None  # The one last loaded or saved.

    def exist(self) -> bool:
        return bool(self._manifest_paths())

    def saved_config(self) -> str | None:
        """The operative config of the newest checkpoint whose manifest can be read."""
        for path in self._manifest_paths():
            try:
                return self._read_manifest(path)["config"]
            except _Damaged:
                continue
        return None

    def load(self) -> tuple[State, State]:
        """The policy and the rest of the state, from the newest checkpoint that is whole."""

        def read(manifest: Manifest) -> tuple[State, State]:
            segments = manifest["segments"]
            for entry in segments.values():
                self._read(entry)

            def segment(key: str) -> Segment:
                return Segment(key, lambda: state_files.decode(self._read(segments[key])))

            policy = state_files.decode(self._read(manifest["policy"]))
            state = state_files.decode(self._read(manifest["state"]), segment)
            self._current = manifest
            return policy, state

        return self._from_newest(read)

    def load_policy(self, which: Literal["latest", "best"]) -> State:
        """Needs no replay files, and takes no lock."""

        def read(manifest: Manifest) -> State:
            entry = manifest["best" if which == "best" else "policy"]
            if entry is None:
                raise ConfigError(
                    f"{self.folder.parent} has no best policy yet, because no iteration has "
                    "finished an episode. Ask for the latest one."
                )
            return state_files.decode(self._read(entry))

        return self._from_newest(read)

    def save(self, policy: State, state: State, is_best: bool) -> None:
        """Keeps this checkpoint and the one before. A failure leaves all as it was."""
        self.folder.mkdir(exist_ok=True)
        serial = 1 + max((int(p.name.split(".")[0]) for p in self._our_files()), default=0)
        previous: Manifest = self._current or {"segments": {}, "best": None}
        segments: dict[str, Entry] = {}

        def write(label: str, data: bytes) -> Entry:
            name = f"{serial:06d}.{label}.npz"
            state_files.write_durably(self.folder / name, data)
            return {"file": name, "sha256": hashlib.sha256(data).hexdigest()}

        def on_segment(segment: Segment) -> None:
            segments[segment.key] = previous["segments"].get(segment.key) or write(
                segment.key, state_files.encode(segment.read())
            )

        try:
            manifest: Manifest = {
                "format_version": FORMAT_VERSION,
                "file": f"{serial:06d}.manifest.json",
                "config": policy["config"],
                "policy": write("policy", state_files.encode(policy)),
                "state": write("state", state_files.encode(state, on_segment)),
                "segments": segments,
            }
            manifest["best"] = manifest["policy"] if is_best else previous["best"]
            state_files.sync_folder(self.folder)
            text = json.dumps({**manifest, "sha256": _checksum(manifest)}, indent=1)
            state_files.replace_durably(self.folder / manifest["file"], text.encode())
        except OSError:
            self._delete(lambda name: name.startswith(f"{serial:06d}."))
            raise
        kept = {*_files(manifest), *(_files(previous) if self._current else ())}
        self._current = manifest
        self._delete(lambda name: name not in kept)

    def _from_newest(self, read: Callable[[Manifest], Result]) -> Result:
        problems: list[str] = []
        for path in self._manifest_paths():
            try:
                result = read(self._read_manifest(path))
            except _Damaged as damage:
                problems.append(f"checkpoint {path.name.split('.')[0]} is damaged: {damage}")
                continue
            for problem in problems:
                logging.warning(f"{problem}. Using the one before, {path.name.split('.')[0]}.")
            return result
        if not problems:
            raise ConfigError(
                f"{self.folder.parent} holds no checkpoint. Name the --base_dir of a training run."
            )
        raise RunError(
            f"No checkpoint in {self.folder} is usable: {'; '.join(problems)}. "
            "Restore the files from a backup, or train anew in another --base_dir."
        )

    def _read_manifest(self, path: Path) -> Manifest:
        try:
            manifest = json.loads(path.read_bytes())
            version, checksum = int(manifest["format_version"]), manifest.pop("sha256")
        except (OSError, ValueError, KeyError, TypeError):
            raise _Damaged(f"{path.name} cannot be read") from None
        if version > FORMAT_VERSION:
            raise ConfigError(
                f"{path} has format {version}, and this dopa_ext reads up to {FORMAT_VERSION}. "
                "Upgrade dopa_ext."
            )
        if checksum != _checksum(manifest):
            raise _Damaged(f"{path.name} fails its checksum")
        return manifest

    def _read(self, entry: Entry) -> bytes:
        try:
            data = (self.folder / entry["file"]).read_bytes()
        except FileNotFoundError:
            raise _Damaged(f"{entry['file']} is missing") from None
        if hashlib.sha256(data).hexdigest() != entry["sha256"]:
            raise _Damaged(f"{entry['file']} fails its checksum")
        return data

    def _our_files(self) -> list[Path]:
        return [path for path in self.folder.glob("*") if _OUR_FILE.fullmatch(path.name)]

    def _manifest_paths(self) -> list[Path]:
        """The newest first."""
        paths = [path for path in self._our_files() if path.suffix == ".json"]
        return sorted(paths, key=lambda path: -int(path.name.split(".")[0]))

    def _delete(self, unwanted: Callable[[str], bool]) -> None:
        # Manifests go first, so that none ever names a file that is gone.
        for path in sorted(self._our_files(), key=lambda path: path.suffix != ".json"):
            if unwanted(path.name):
                path.unlink()


def _files(manifest: Manifest) -> Iterator[str]:
    entries = [manifest["policy"], manifest["state"], *manifest["segments"].values()]
    yield from (entry["file"] for entry in [manifest, *entries, manifest["best"]] if entry)


def _checksum(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
