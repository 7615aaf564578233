"""Finds the data that `Runner.dataset` names, and streams its steps to an agent."""

import contextlib
import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from tqdm import tqdm

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path
from dopa_ext.core.specs import Transition
from dopa_ext.datasets import minari_format
from dopa_ext.datasets.dopamine_format import DopamineReplay, numbers_in
from dopa_ext.datasets.episodes import BadData, Reader, encoded
from dopa_ext.envs.spaces import Adapters

# h5py, Arrow, gzip, Pillow and Minari raise these for a file that is cut off or otherwise damaged.
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, AssertionError, zlib.error)


class Dataset:
    """Making a Dataset reads only the metadata, and `stream` reads the steps. Neither writes."""

    def __init__(
        self,
        names: Sequence[str],
        adapters: Adapters,
        clip_rewards: bool,
        max_steps: int | None = None,
    ) -> None:
        self._adapters, self._clip_rewards, self._max_steps = adapters, clip_rewards, max_steps
        self._readers = [(name, _open(name, adapters)) for name in names]
        self.steps = sum(reader.steps for _, reader in self._readers)  # The data may have fewer.
        self.digest: str | None = None  # `stream` hashes the steps, so the format does not matter.

    def stream(self, store: Callable[[Transition], None]) -> None:
        """Hands `store` one step at a time, as if a single environment were playing."""
        digest = hashlib.sha256()
        with tqdm(total=self.steps, unit="step", unit_scale=True, leave=False, disable=None) as bar:
            for reader, steps in self._episodes():
                seen, after = steps.observation, steps.next_observation
                for array in (*seen.values(), *steps[1:5], *(part[-1] for part in after.values())):
                    digest.update(np.ascontiguousarray(array).data)
                rewards = steps.reward.clip(-1, 1) if self._clip_rewards else steps.reward
                columns = (steps.action, rewards, steps.terminated, steps.truncated)
                if isinstance(reader, DopamineReplay) and self._was_cut(steps):
                    rewards, steps.truncated[-2:] = rewards[:-1], True
                for t in range(len(rewards)):
                    now = slice(t, t + 1)
                    first, last = ({n: p[now] for n, p in parts.items()} for parts in (seen, after))
                    action, reward, terminated, truncated = (column[now] for column in columns)
                    store(Transition(first, action, reward, terminated, truncated, last, {}))
                bar.update(len(rewards))
        self.digest = digest.hexdigest()

    def _was_cut(self, steps: Transition) -> bool:
        """Dopamine stores an episode that it cut at the step limit as one that terminated.

        Dopamine keeps no last observation, so we truncate such an episode one step earlier.
        """
        return len(steps.reward) == self._max_steps and bool(steps.terminated[-1])

    def _episodes(self) -> Iterator[tuple[Reader, Transition]]:
        for name, reader in self._readers:
            episodes, left = reader.episodes(), reader.steps
            for index in itertools.count():
                with _reporting_bad_data(f"{name}, episode {index:,}"):
                    if (episode := next(episodes, None)) is None:
                        if not index:
                            raise BadData("it has no step")
                        break
                    steps = encoded(episode, self._adapters)
                    if (left := left - len(steps.reward)) < 0:
                        raise BadData(f"it goes past the {reader.steps:,} steps of its metadata")
                yield reader, steps


def _open(name: str, adapters: Adapters) -> Reader:
    folder = user_path(name)
    reader: Reader | None = None
    with _reporting_bad_data(name):
        if found := minari_format.find(name):
            reader = minari_format.MinariReader(found, adapters)
        elif holding := [path for path in (folder, folder / "replay_logs") if numbers_in(path)]:
            reader = DopamineReplay(holding[0], adapters)
        elif any(folder.glob("*/replay/checkpoint.msgpack")) or any(folder.glob("*.msgpack")):
            raise BadData(
                "the replay of Dopamine's JAX agents holds a pickle, which could run code"
            )
        if reader is not None and not reader.steps:
            raise BadData("it has no step")
    if reader is None:
        raise ConfigError(
            f"Runner.dataset names '{name}', which is no Minari data set on this machine, and no "
            "folder of Dopamine's replay files. Make one with python -m dopa_ext.record, or fetch "
            "one yourself with `minari download`."
        )
    return reader


@contextlib.contextmanager
def _reporting_bad_data(where: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"The data set {where} cannot be read: {error}") from None
    except BadData as cause:
        way_out = "Correct the data, or bind the environment that it came from."
        raise ConfigError(f"The data set {where}: {cause}. {way_out}") from None
    except _DAMAGE as error:
        raise ConfigError(
            f"The data set {where}: a file is cut off or damaged ({error!r}). "
            "Copy or record it again."
        ) from None
