"""A batch steps the environments of one process together, and saves and restores them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from dopa_ext.core.errors import ConfigError, ContractError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.contract import ObservationBuffer, Violation, Warn
from dopa_ext.envs.outcomes import Episode
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.sources import PlainSource, Source, VectorSource
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.tracks import Track, VectorTrack

# A step gives its rewards, terminated and truncated; the observations that it led to; those to act
# on next, which differ where an episode has ended; and the episodes that have ended.
Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, Arrays, Arrays, list[Episode]]


class Batch:
    """A batch steps either plain environments or one VectorEnv."""

    def __init__(
        self, recipe: EnvironmentRecipe, envs: Sequence[Any], seeds: Sequence[int], warn: Warn
    ) -> None:
        refuse_shared(envs)
        is_vector = isinstance(envs[0], VectorEnv)
        self.size = envs[0].num_envs if is_vector else len(envs)
        self.tracks: list[Track] = []
        for row, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
            source = VectorSource(env) if is_vector else PlainSource(env, row, len(envs) > 1)
            try:
                (shown,) = source.reset(seed)
                if row == 0:
                    self.adapters = _adapters_for(source, recipe)
                    buffer = ObservationBuffer(self.adapters.observations, self.size, warn)
                buffer.write(*shown)
            except Violation as violation:
                raise ConfigError(f"At the environment's first reset, {violation}.") from None
            kind = VectorTrack if is_vector else Track
            self.tracks.append(kind(source, seed, recipe, self.adapters, buffer, warn))
        self._observations = buffer

    def observe(self) -> Arrays:
        return self._observations.encode()

    def step(self, actions: np.ndarray) -> Outcome:
        """Steps every environment, and resets those whose episode has ended."""
        size, observations = self.size, self._observations
        reward = np.empty(size, np.float32)
        terminated, truncated = np.zeros(size, bool), np.zeros(size, bool)
        episodes: list[Episode] = []
        finals = []
        for track in self.tracks:
            rows = track.source.rows
            reward[rows], terminal, finished = track.advance(actions[rows])
            if terminal is False and finished is False:  # Most steps of a plain environment are so.
                continue
            if finished is True or np.count_nonzero(finished):
                finals.append(observations.copy(rows))
                episodes += track.episodes(finished)
                track.begin_next_episodes(finished)
            terminated[rows] = terminal
            truncated[rows] = finished > terminal  # This means finished and not terminal.
        if self.adapters.observations.mask_size:
            try:
                observations.require_masks()
            except Violation as violation:
                raise ContractError(f"Where the agent is to act, {violation}.") from None
        current = observations.encode()
        last = observations.encode(finals) if finals else current
        return reward, terminated, truncated, last, current, episodes

    def restart(self, seeds: Sequence[int]) -> None:
        for track, seed in zip(self.tracks, seeds, strict=True):
            track.restart(seed)

    def adopt_statistics(self, statistics: Sequence[State]) -> None:
        """Gives the normalising wrappers another run's statistics, and begins new episodes."""
        for track, each in zip(self.tracks, statistics, strict=True):
            track.persistent.set_state(each)
            track.restart(derive_seed(track.seed, "adopted"))

    def get_state(self) -> list[State]:
        observation = self.observe()
        return [
            {**track.get_state(), "position": track.position(observation)} for track in self.tracks
        ]

    def restore(self, states: Sequence[State]) -> list[bool]:
        """Says of each source whether its saved episodes go on. Any other begins new episodes."""
        replayed = [track.replay(state) for track, state in zip(self.tracks, states, strict=True)]
        observation, restored = self.observe(), []
        for track, state, complete in zip(self.tracks, states, replayed, strict=True):
            position = track.position(observation)
            exact = complete and all(
                np.array_equal(np.ravel(position.get(name, ())), np.ravel(saved))
                for name, saved in state["position"].items()
            )
            restored.append(exact)
            track.persistent.set_state(state["persistent"])
            if not exact:
                track.restart(derive_seed(state["seed"], "after", len(state["actions"])))
        return restored


def _adapters_for(source: Source, recipe: EnvironmentRecipe) -> Adapters:
    """The source must have had a reset, since only its `info` tells whether there are masks."""
    (observed, acted_in), reading = source.spaces(), recipe.reading
    masked = ACTION_MASK in source.info
    return Adapters(reading.without_ignored(observed), acted_in, masked, reading)


def refuse_shared(envs: Sequence[Any]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ConfigError(
            "Runner.create_environment_fn gave the same environment twice, so two episodes would "
            "play in one game. Make a new one at each call: evaluation and each of Runner.num_envs "
            "need their own."
        )
