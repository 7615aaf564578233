"""The environments of one process: their resets, time limits, checks, and replay on resume.

A checkpoint holds each source's last seed and the actions since, and a resume replays them,
because an emulator's snapshot would not be exact.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from dopa_ext.core.errors import ConfigError, ContractError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.contract import ObservationBuffer, Violation, Warn
from dopa_ext.envs.global_random import seed_globals
from dopa_ext.envs.outcomes import Episode, last_numbers
from dopa_ext.envs.persistent import PersistentState
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.sources import PlainSource, Source, VectorSource
from dopa_ext.envs.spaces import Adapters

# A new seed keeps the replay short, but a seeded Atari reset costs 150 ms.
_STEPS_BETWEEN_SEEDS = 5_000
# A vector's new seed truncates its other episodes. This is above the default
# max_steps_per_episode, so that the longest episodes still finish.
_STEPS_BETWEEN_VECTOR_SEEDS = 30_000


# A step's rewards, terminated and truncated; the observations that it led to; those to act on next,
# which differ where an episode has ended; and the episodes that have ended.
Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, Arrays, Arrays, list[Episode]]


class Restored(NamedTuple):
    exact: bool  # This says whether a source's episodes in flight go on.
    lost_number: str | None  # This names an attribute that did not come back, with both values.


@dataclasses.dataclass(slots=True)
class Track:
    """A track is a source with its episodes in flight, and all that a resume needs."""

    source: Source
    persistent: PersistentState
    seed: int
    before_seed: State | None = None  # The persistent state then. It is None for the first seed.
    actions: list[Any] = dataclasses.field(default_factory=list)  # Those since the seed.
    # These are Python's numbers for a plain environment, since NumPy is slow on a single one.
    total_reward: Any = 0.0
    length: Any = 0

    @property
    def is_plain(self) -> bool:
        return isinstance(self.source.rows, int)

    def begin_episodes(self, which: Any) -> None:
        self.persistent.begin_episode()
        if self.is_plain:
            self.total_reward, self.length = 0.0, 0
        elif which is None:
            self.total_reward, self.length = (np.zeros(self.source.size, t) for t in (float, int))
        else:
            self.total_reward[which] = self.length[which] = 0


class Batch:
    """A batch steps either plain environments or one VectorEnv."""

    def __init__(
        self, recipe: EnvironmentRecipe, envs: Sequence[Any], seeds: Sequence[int], warn: Warn
    ) -> None:
        refuse_shared(envs)
        self._recipe, self._warn = recipe, warn
        self.tracks: list[Track] = []
        for row, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
            source = VectorSource(env) if isinstance(env, VectorEnv) else PlainSource(env, row)
            self.tracks.append(Track(source, PersistentState(env, warn), seed))
        self.size = sum(track.source.size for track in self.tracks)
        try:
            for track in self.tracks:
                self._reset_for_the_first_time(track)
        except Violation as violation:
            raise ConfigError(f"At the environment's first reset, {violation}.") from None

    def observe(self) -> Arrays:
        return self._observations.encode()

    def step(self, actions: np.ndarray) -> Outcome:
        """Steps every environment, and resets those whose episode has ended."""
        size, observations = self.size, self._observations
        reward = np.empty(size, np.float32)
        terminated, truncated = np.empty(size, bool), np.empty(size, bool)
        episodes: list[Episode] = []
        finals = []
        observations.warn_of_missing_masks()
        for track in self.tracks:
            rows = track.source.rows
            reward[rows], terminal, finished = self._advance(track, actions[rows])
            if finished is not False and np.count_nonzero(finished):
                finals.append(observations.copy(rows))
                finished = self._finish_episodes(track, finished, episodes)
            terminated[rows] = terminal
            truncated[rows] = finished > terminal  # It has finished, and is not terminal.
        current = observations.encode()
        last = observations.encode(finals) if finals else current
        return reward, terminated, truncated, last, current, episodes

    def restart(self, seeds: Sequence[int]) -> None:
        for track, seed in zip(self.tracks, seeds, strict=True):
            self._reset(track, seed)

    def adopt_statistics(self, statistics: Sequence[State]) -> None:
        """Gives the normalising wrappers another run's statistics, and begins new episodes."""
        for track, each in zip(self.tracks, statistics, strict=True):
            track.persistent.set_state(each)
            self._reset(track, derive_seed(track.seed, "adopted"))

    def get_state(self) -> list[State]:
        shape = self.adapters.spec.action.part.shape
        return [
            {
                "seed": track.seed,
                "before_seed": track.before_seed,
                "actions": np.reshape(track.actions, (-1, track.source.size, *shape)),
                "position": position,
                "numbers": track.persistent.unsaved_numbers(),
                "persistent": track.persistent.get_state(),
            }
            for track, position in zip(self.tracks, self._positions(), strict=True)
        ]

    def restore(self, states: Sequence[State]) -> list[Restored]:
        """Replays each source. One that arrives somewhere else begins new episodes."""
        replayed, restored = list(map(self._replay, self.tracks, states)), []
        for track, state, whole, position in zip(
            self.tracks, states, replayed, self._positions(), strict=True
        ):
            exact = whole and all(
                np.array_equal(np.ravel(position.get(name, ())), np.ravel(saved))
                for name, saved in state["position"].items()
            )
            restored.append(Restored(exact, track.persistent.lost_number(state["numbers"])))
            track.persistent.set_state(state["persistent"])
            if not exact:
                self._reset(track, derive_seed(state["seed"], "after", len(state["actions"])))
        return restored

    def _reset_for_the_first_time(self, track: Track) -> None:
        """The first `info` tells whether there are action masks, so the adapters are made here."""
        source, reading = track.source, self._recipe.reading
        seed_globals(track.seed)
        (shown,) = source.reset(track.seed)
        if track is self.tracks[0]:
            (observed, acted_in), masked = source.spaces(), ACTION_MASK in source.info
            self.adapters = Adapters(reading.without_ignored(observed), acted_in, masked, reading)
            self._observations = ObservationBuffer(
                self.adapters.observations, self.size, self._warn
            )
        self._observations.write(*shown)
        track.begin_episodes(None)

    def _advance(self, track: Track, actions: Any) -> tuple[Any, Any, Any]:
        """Gives the reward, whether bootstrapping stops, and whether the episode has finished."""
        track.actions.append(actions)
        track.length += 1
        try:
            shown, reward, terminated, truncated, life_lost = track.source.step(actions)
            for rows, observation, mask in shown:
                self._observations.write(rows, observation, mask)
        except Violation as violation:
            raise _in_a_step(track, violation) from None
        track.total_reward += reward
        finished = terminated | truncated
        if self._recipe.max_steps:
            finished |= track.length == self._recipe.max_steps
        return reward, terminated | life_lost, finished

    def _finish_episodes(self, track: Track, finished: Any, episodes: list[Episode]) -> Any:
        """Adds them to `episodes`, and resets them. Gives the environments that were reset."""
        source, keys = track.source, self._recipe.info_keys
        totals = np.asarray(track.persistent.unnormalized_return(track.total_reward))
        lengths = np.asarray(track.length)
        for index in np.array(finished, ndmin=1).nonzero()[0].tolist():
            try:
                numbers = last_numbers(source.last_info(index), keys, self._warn)
            except Violation as violation:
                raise _in_a_step(track, violation) from None
            episodes.append(Episode(totals.item(index), lengths.item(index), numbers))
        period = _STEPS_BETWEEN_SEEDS if source.size == 1 else _STEPS_BETWEEN_VECTOR_SEEDS
        if len(track.actions) < period:
            self._reset(track, None, finished)
            return finished
        self._reset(track, derive_seed(track.seed, "next"))
        return True

    def _reset(self, track: Track, seed: int | None, finished: Any = None) -> None:
        """A seed resets the whole source and begins a new record. None resets the `finished`."""
        if seed is not None:
            track.seed, track.before_seed, track.actions = seed, track.persistent.get_state(), []
            seed_globals(seed)
        try:
            for shown in track.source.reset(seed, finished):
                self._observations.write(*shown)
        except Violation as violation:
            raise ContractError(f"At an episode's start, {violation}.") from None
        track.begin_episodes(finished)

    def _replay(self, track: Track, state: State) -> bool:
        """Says whether the source took all the saved actions."""
        # A new environment with this seed is at the start already, and it may count its resets.
        if state["before_seed"] is not None or track.seed != state["seed"] or track.actions:
            track.persistent.set_state(state["before_seed"] or {})
            self._reset(track, state["seed"])
        try:
            for actions in state["actions"]:
                *_, finished = self._advance(track, actions[0] if track.is_plain else actions)
                if np.count_nonzero(finished):
                    self._finish_episodes(track, finished, [])
        except Exception:  # Off the saved path, a saved action may be illegal.
            return False
        return True

    def _positions(self) -> Iterator[Arrays]:
        """Yields, for each source, the arrays by which a resume knows that it has arrived."""
        observation = self.observe()
        for track in self.tracks:
            total = track.persistent.unnormalized_return(track.total_reward)
            own = {name: part[track.source.rows] for name, part in observation.items()}
            yield {**own, "return": np.array(total), "length": np.array(track.length)}


def _in_a_step(track: Track, violation: Violation) -> ContractError:
    if track.is_plain:
        return ContractError(f"At step {track.length:,} of an episode, {violation}.")
    return ContractError(f"In a step of the vector environment, {violation}.")


def refuse_shared(envs: Sequence[Any]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ConfigError(
            "Runner.create_environment_fn gave the same environment twice, so two episodes would "
            "play in one game. Make a new one at each call: evaluation and each of Runner.num_envs "
            "need their own."
        )
