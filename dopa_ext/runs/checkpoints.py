"""Checkpoints: immutable files, and a manifest that lists them with their checksums.

A checkpoint exists from the moment its manifest does. docs/run-folder.md has the format.
"""

import contextlib
import functools
import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from dopa_ext.core.drafts import sync
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.ownership import begins, claim, claim_folder, is_ours
from dopa_ext.core.state import Segment, State
from dopa_ext.runs import migrations, state_files

FORMAT_VERSION = 2

# An entry has a "file", relative to checkpoints/, its "sha256", and maybe a "spare" copy.
Entry = dict[str, str]
Manifest = dict[str, Any]
Result = TypeVar("Result")

_OUR_NAME = re.compile(
    r"\d{6,}\.(manifest\.json|(policy|state|replay-\d+|history-\d+-\d+(-spare)?)\.npz)"
)
_OUR_CONTENT = begins(
    rb'\{\s*"format_version": \d+,\s*"file": "\d+\.manifest|' + state_files.SIGNATURE,
    or_is_empty=True,
)


class _Damaged(Exception):
    """Names the file, and what is wrong with it."""


class Checkpoints:
    def __init__(self, base_dir: Path) -> None:
        self.folder = base_dir / "checkpoints"
        self._current: Manifest | None = None  # This is the manifest that was last loaded or saved.

    def exist(self) -> bool:
        return bool(self._manifest_paths())

    def claim(self) -> None:
        """Refuses a folder in which a save would destroy something."""
        claim_folder(self.folder, "--base_dir")
        paths = self._paths()
        if self.exist() and any(is_ours(path, _OUR_CONTENT) for path in paths):
            return  # A save takes new names, and deletes only what it can prove to be ours.
        # Another program's checkpoints are numbered too, and a new run should not mix with them.
        for path in {*paths, *self.folder.glob("[0-9]" * 6 + "*.*.npz")}:
            claim(path, _OUR_CONTENT, "--base_dir")
        # The first checkpoint is from before the first step, and a kill may have torn it.
        if any(_serial(path) > 1 for path in paths):
            raise ConfigError(
                f"{self.folder} holds a run's files, but not the NNNNNN.manifest.json that lists "
                "them. Copy the manifests there too, or use another --base_dir."
            )

    def saved_config(self) -> str | None:
        """Gives the operative config of the newest checkpoint whose manifest can be read."""
        texts = (manifest["config"] for manifest in self._whole_manifests())
        return next(map(migrations.upgrade_config, texts), None)

    def saved_spaces(self) -> State | None:
        """Gives the spaces of the newest undamaged policy, and does not warn of damaged ones."""
        for manifest in self._whole_manifests():
            with contextlib.suppress(_Damaged):
                return self._read_policy(manifest["policy"])["spaces"]
        return None

    def load(self, skip_damaged_replay: bool = False) -> tuple[State, State]:
        """Gives the policy and the rest of the state, from the newest undamaged checkpoint."""
        damaged: list[str] = []

        def read(manifest: Manifest, skip: bool = False) -> tuple[State, State]:
            whole = {}
            damaged.clear()
            for key, entry in manifest["segments"].items():
                try:
                    self._read(entry)
                    whole[key] = entry
                except _Damaged as damage:
                    if not skip or "spare" in entry:
                        raise
                    damaged.append(str(damage))

            def segment(key: str) -> Segment:
                if key not in whole:
                    return Segment(key, dict)
                return Segment(key, lambda: state_files.decode(self._read(whole[key])))

            policy = self._read_policy(manifest["policy"])
            state = self._read_state(manifest["state"], segment)
            self._current = manifest
            return policy, state

        try:
            return self._from_newest(read)
        except RunError:
            result = self._from_newest(functools.partial(read, skip=True))
        if not skip_damaged_replay:
            raise RunError(
                f"The replay in {self.folder} is damaged: {'; '.join(damaged)}. Restore it from a "
                "backup, or pass --skip_damaged_replay to go on without those transitions."
            )
        logging.warning(f"Going on without some transitions, since {'; '.join(damaged)}.")
        return result

    def load_networks(self) -> tuple[State, State]:
        """Gives the newest policy, and the agent's state without its replay. It takes no lock."""

        def read(manifest: Manifest) -> tuple[State, State]:
            state = self._read_state(manifest["state"], lambda key: Segment(key, dict))
            return self._read_policy(manifest["policy"]), state["agent"]

        return self._from_newest(read)

    def load_policy(self, which: Literal["latest", "best"]) -> tuple[State, list[str]]:
        """Gives a policy, and what is wrong with each newer checkpoint.

        It needs no replay, and takes no lock.
        """

        def read(manifest: Manifest) -> State:
            entry = manifest["best" if which == "best" else "policy"]
            if entry is None:
                raise ConfigError(
                    f"{self.folder.parent} has no best policy yet, because no iteration has "
                    "finished an episode. Ask for the latest one."
                )
            return self._read_policy(entry)

        try:
            return self._newest_whole(read)
        except RunError:
            if which != "best":
                raise
        self.load_policy("latest")
        raise RunError(
            f"The best policy's file in {self.folder} is damaged or missing. Only the best policy "
            "is lost: the latest one loads (--checkpoint latest), and training can go on."
        )

    def save(self, policy: State, state: State, is_best: bool) -> None:
        """Keeps this checkpoint and the one before. A failure leaves all as it was."""
        with state_files.writing_to(self.folder):
            self.folder.mkdir(exist_ok=True)
            if self._current is None and not self.exist():
                self._delete(lambda name: True)  # This removes a partly written first checkpoint.
            serial = 1 + max(map(_serial, self._paths()), default=0)
            try:
                manifest = self._write(f"{serial:06d}", policy, state, is_best)
            except OSError:
                for path in self._paths():  # This serial was free, so they are ours, however torn.
                    if _serial(path) == serial:
                        path.unlink()
                raise
            kept = {*_files(manifest), *(_files(self._current) if self._current else ())}
            self._current = manifest
            self._delete(lambda name: name not in kept)

    def _write(self, serial: str, policy: State, state: State, is_best: bool) -> Manifest:
        previous: Manifest = self._current or {"segments": {}, "best": None}
        segments: dict[str, Entry] = {}

        def write(label: str, data: bytes, twice: bool = False) -> Entry:
            names = {"file": f"{serial}.{label}.npz"}
            if twice:
                names["spare"] = f"{serial}.{label}-spare.npz"
            for name in names.values():
                state_files.write_durably(self.folder / name, data)
            return {**names, "sha256": hashlib.sha256(data).hexdigest()}

        def on_segment(segment: Segment) -> None:
            segments[segment.key] = previous["segments"].get(segment.key) or write(
                segment.key, state_files.encode(segment.read()), segment.essential
            )

        manifest: Manifest = {
            "format_version": FORMAT_VERSION,
            "file": f"{serial}.manifest.json",
            "config": policy["config"],
            "policy": write("policy", state_files.encode(policy)),
            "state": write("state", state_files.encode(state, on_segment)),
            "segments": segments,
        }
        manifest["best"] = manifest["policy"] if is_best else previous["best"]
        sync(self.folder)
        text = json.dumps({**manifest, "sha256": _checksum(manifest)}, indent=1)
        state_files.replace_durably(self.folder / manifest["file"], text.encode())
        return manifest

    def _from_newest(self, read: Callable[[Manifest], Result]) -> Result:
        result, problems = self._newest_whole(read)
        for problem in problems:
            logging.warning(f"Using an older checkpoint, since {problem}.")
        return result

    def _newest_whole(self, read: Callable[[Manifest], Result]) -> tuple[Result, list[str]]:
        problems: list[str] = []
        for path in self._manifest_paths():
            try:
                return read(self._read_manifest(path)), problems
            except _Damaged as damage:
                problems.append(f"checkpoint {path.name.split('.')[0]} is damaged: {damage}")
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

    def _read_policy(self, entry: Entry) -> State:
        return migrations.upgrade_policy(state_files.decode(self._read(entry)))

    def _read_state(self, entry: Entry, segment: Callable[[str], Segment]) -> State:
        return migrations.upgrade_state(state_files.decode(self._read(entry), segment))

    def _read(self, entry: Entry) -> bytes:
        problem = "fails its checksum"
        for name in _copies(entry):
            try:
                data = (self.folder / name).read_bytes()
            except OSError as error:
                missing = isinstance(error, FileNotFoundError)
                problem = "is missing" if missing else f"cannot be read ({error.strerror})"
                continue
            if hashlib.sha256(data).hexdigest() == entry["sha256"]:
                return data
        raise _Damaged(f"{entry['file']} {problem}")

    def _paths(self) -> list[Path]:
        """Gives the folder's files that are named as checkpoint files are."""
        return [path for path in self.folder.glob("*") if _OUR_NAME.fullmatch(path.name)]

    def _manifest_paths(self) -> list[Path]:
        """Gives the manifests' paths, with the newest first."""
        return sorted((p for p in self._paths() if p.suffix == ".json"), key=_serial, reverse=True)

    def _whole_manifests(self) -> Iterator[Manifest]:
        for path in self._manifest_paths():
            with contextlib.suppress(_Damaged):
                yield self._read_manifest(path)

    def _delete(self, unwanted: Callable[[str], bool]) -> None:
        # Manifests go first, so that none ever names a file that is gone.
        for path in sorted(self._paths(), key=lambda path: path.suffix != ".json"):
            if unwanted(path.name) and is_ours(path, _OUR_CONTENT):
                path.unlink()


def _serial(path: Path) -> int:
    return int(path.name.split(".")[0])


def _copies(entry: Entry) -> list[str]:
    return [entry[key] for key in ("file", "spare") if key in entry]


def _files(manifest: Manifest) -> Iterator[str]:
    entries = [manifest["policy"], manifest["state"], *manifest["segments"].values()]
    for entry in [manifest, *entries, manifest["best"]]:
        yield from _copies(entry or {})


def _checksum(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
