"""Reads and writes Minari's data sets through Minari's own package."""

import contextlib
import importlib.util
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path
from dopa_ext.datasets.episodes import BadData, RecordedEpisode
from dopa_ext.envs.reading import ACTION_MASK, factors_of, indexed, leaves, nodes
from dopa_ext.envs.spaces import Adapters


def find(name: str) -> Path | None:
    """Gives the folder that holds metadata.json, for a data set's folder or its id."""
    folders = (user_path(name) / "data", user_path(name), _root() / name / "data")
    return next((folder for folder in folders if os.path.isfile(folder / "metadata.json")), None)


def _root() -> Path:
    return user_path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))


def import_minari() -> Any:
    try:
        import minari
    except ImportError:
        raise ConfigError("Minari's format needs its package: pip install 'minari[hdf5]'") from None
    return minari


class MinariReader:
    def __init__(self, folder: Path, adapters: Adapters) -> None:
        storage = import_minari().dataset.minari_storage.MinariStorage
        # Without both spaces, Minari would import and run whatever `env_spec` names.
        if not {"observation_space", "action_space"} <= storage.read_raw_metadata(folder).keys():
            raise BadData("its metadata.json does not state both spaces")
        self._storage = storage.read(folder)
        self.steps = int(self._storage.total_steps)
        _check_spaces(self._storage.observation_space, self._storage.action_space, adapters)

    def episodes(self) -> Iterator[RecordedEpisode]:
        for found in self._storage.get_episodes(range(self._storage.total_episodes)):
            arrays = (found[name] for name in RecordedEpisode._fields[:-1])
            yield RecordedEpisode(*arrays, (found["infos"] or {}).get(ACTION_MASK))  # type: ignore[call-arg]


def write(
    data: Path,
    out: Path,
    observed: gym.Space,
    acted_in: gym.Space,
    episodes: Iterable[RecordedEpisode],
) -> int:
    """Writes the new folder `data`, which will become `out`/data. Gives the number of episodes."""
    minari, data_format, file = import_minari(), _format_for(observed), None
    storage = minari.dataset.minari_storage.MinariStorage.new(
        data.absolute(), observed, acted_in, data_format=data_format, jpeg_encoding=False
    )

    def buffers() -> Iterator[Any]:
        for each in episodes:
            infos = None if each.masks is None else {ACTION_MASK: each.masks}
            yield minari.data_collector.EpisodeBuffer(None, None, None, *each[:-1], infos)
            if file and file.failure:
                return

    if data_format == "hdf5":
        file = storage._file_path = _ShieldedFile(storage._file_path, "r+")
    with file or contextlib.nullcontext():
        storage.update_episodes(buffers())
    description = {"dataset_id": dataset_id(out), "minari_version": minari.__version__}
    storage.update_metadata(description)
    return storage.total_episodes


class _ShieldedFile(io.FileIO):
    """HDF5 crashes after a failed write, so this file raises the failure when its block ends."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.failure:
            raise self.failure


def _format_for(observed: gym.Space) -> str:
    """HDF5 reads a key as a path, so Minari could not find 'arm/pos' again. Arrow takes any key."""
    keys = [key for path, _ in nodes(observed, ()) for key in path if isinstance(key, str)]
    if not (paths := [key for key in keys if "/" in key or key in ("", ".")]):
        return "hdf5"
    if not importlib.util.find_spec("pyarrow"):
        raise ConfigError(
            f"The observation's key {paths[0]!r} needs Minari's Arrow format: "
            "pip install 'minari[arrow]'"
        )
    return "arrow"


def dataset_id(out: Path) -> str:
    """Below Minari's own folder, the id must be the path. A malformed one breaks its listing."""
    folder, root = out.resolve(), _root().resolve()
    if root in folder.parents:
        name = folder.relative_to(root).as_posix()
        if not re.fullmatch(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+", name):
            raise ConfigError(
                f"Minari could not list '{name}'. Give --out a name such as {root}/lab/noisy-v0, "
                "of letters, digits, '_' and '-', with a version at its end."
            )
        return name
    name = re.sub(r"[^-\w]", "_", folder.name)
    return name if re.search(r"[^/]-v\d+$", name) else f"{name}-v0"


def _check_spaces(observed: gym.Space, acted_in: Any, adapters: Adapters) -> None:
    """Bounds matter for actions, which are scaled by them, and not for observations."""
    own = adapters.actions.space
    same = _comparable(acted_in) == _comparable(own)
    if not same or (
        isinstance(own, spaces.Box) and not np.allclose(_bounds(acted_in), _bounds(own))
    ):
        raise BadData(f"its actions are {acted_in}, and the environment's {own}")
    theirs = dict(leaves(adapters.reading.pruned(observed, ())))
    ours = dict(leaves(adapters.observations.space))
    for path in {**ours, **theirs}:
        if _comparable(theirs.get(path)) != _comparable(ours.get(path)):
            raise BadData(
                f"its {indexed(path)} is {theirs.get(path, 'absent')}, and the environment's is "
                f"{ours.get(path, 'absent')}"
            )


def _comparable(space: Any) -> Any:
    """Gives what must agree in two spaces. The type matters only for bytes, which are scaled."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return type(space), space.shape, np.array(factors_of(space)).tolist()
    return (space.shape, space.dtype == np.uint8) if isinstance(space, spaces.Box) else space


def _bounds(box: spaces.Box) -> np.ndarray:
    return np.array([box.low, box.high], np.float64)
