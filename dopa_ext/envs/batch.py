"""The environments of one process: their resets, time limits, checks, and replay on resume.

A checkpoint holds each source's last seed and the actions since, and a resume replays them,
because an emulator's snapshot would not be exact. New seeds keep that replay short. They come only
where an episode ends by itself, so no episode is ever cut for them.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from dopa_ext.core.errors import ConfigError, ContractError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import Segment, State
from dopa_ext.envs.contract import ObservationBuffer, Violation, Warn
from dopa_ext.envs.outcomes import Episode, last_numbers
from dopa_ext.envs.persistent import Numbers, PersistentState
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.sources import PlainSource, Source, VectorSource
from dopa_ext.envs.spaces import Adapters

_STEPS_BETWEEN_SEEDS = 5_000  # A seeded Atari reset costs 150 ms.
_STEPS_IN_A_SEGMENT = 50_000


# A step's rewards, terminated and truncated; the observations that it led to; those to act on next,
# which differ where an episode has ended; and the episodes that have ended.
Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, Arrays, Arrays, list[Episode]]


@dataclasses.dataclass(slots=True)
class Track:
    """A track is a source with its episodes in flight, and all that a resume needs."""

    source: Source
    persistent: PersistentState
    seed: int
    before_seed: State | None = None  # The persistent state then. It is None for the first seed.
    first_numbers: Numbers = dataclasses.field(default_factory=dict)  # After the first reset.
    numbers_before_seed: Numbers = dataclasses.field(default_factory=dict)
    actions: list[Any] = dataclasses.field(default_factory=list)  # Those since the seed.
    # A vector that cannot take a new seed keeps its older actions here, so each is saved once.
    segments: list[Segment] = dataclasses.field(default_factory=list)
    # A vector's rows that took a seed of their own, each with it and the count of actions before.
    row_seeds: dict[int, tuple[int, int]] = dataclasses.field(default_factory=dict)
    # These are Python's numbers for a plain environment, since NumPy is slow on a single one.
    total_reward: Any = 0.0
    length: Any = 0

    @property
    def is_plain(self) -> bool:
        return isinstance(self.source.rows, int)

    def changed_numbers(self) -> Numbers:
        """Leaves out those that never changed, such as a port, which a new process has anew."""
        return dict(self.persistent.numbers().items() - self.first_numbers.items())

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
            is_vector = isinstance(env, VectorEnv)
            source = VectorSource(env) if is_vector else PlainSource(env, row, len(envs) > 1)
            self.tracks.append(Track(source, PersistentState(env), seed))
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
        for track in self.tracks:
            rows = track.source.rows
            reward[rows], terminal, finished = self._advance(track, actions[rows])
            if finished is not False and np.count_nonzero(finished):
                finals.append(observations.copy(rows))
                episodes += self._episodes(track, finished)
                self._begin_next_episodes(track, finished)
            terminated[rows] = terminal
            truncated[rows] = finished > terminal  # It has finished, and is not terminal.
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
            self._reset(track, seed)

    def adopt_statistics(self, statistics: Sequence[State]) -> None:
        """Gives the normalising wrappers another run's statistics, and begins new episodes."""
        for track, each in zip(self.tracks, statistics, strict=True):
            track.persistent.set_state(each)
            self._reset(track, derive_seed(track.seed, "adopted"))

    def get_state(self) -> list[State]:
        return [
            {
                "seed": track.seed,
                "before_seed": track.before_seed,
                "numbers_before_seed": track.numbers_before_seed,
                "row_seeds": [[row, *each] for row, each in track.row_seeds.items()],
                "segments": track.segments,
                "actions": self._action_table(track),
                "position": position,
                "numbers": track.changed_numbers(),
                "persistent": track.persistent.get_state(),
            }
            for track, position in zip(self.tracks, self._positions(), strict=True)
        ]

    def restore(self, states: Sequence[State]) -> list[bool]:
        """Says of each source whether its episodes go on. Any other begins new ones."""
        replayed, arrived = list(map(self._replay_with_numbers, self.tracks, states)), []
        for track, state, whole, position in zip(
            self.tracks, states, replayed, self._positions(), strict=True
        ):
            exact = whole and all(
                np.array_equal(np.ravel(position.get(name, ())), np.ravel(saved))
                for name, saved in state["position"].items()
            )
            arrived.append(exact)
            track.persistent.set_state(state["persistent"])
            if not exact:
                self._reset(track, derive_seed(state["seed"], "after", len(state["actions"])))
        return arrived

    def _reset_for_the_first_time(self, track: Track) -> None:
        """The first `info` tells whether there are action masks, so the adapters are made here."""
        source, reading = track.source, self._recipe.reading
        (shown,) = source.reset(track.seed)
        if track is self.tracks[0]:
            (observed, acted_in), masked = source.spaces(), ACTION_MASK in source.info
            self.adapters = Adapters(reading.without_ignored(observed), acted_in, masked, reading)
            self._observations = ObservationBuffer(
                self.adapters.observations, self.size, self._warn
            )
        self._observations.write(*shown)
        track.begin_episodes(None)
        track.first_numbers = track.persistent.numbers()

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

    def _episodes(self, track: Track, finished: Any) -> Iterator[Episode]:
        source, keys = track.source, self._recipe.info_keys
        totals = np.asarray(track.persistent.unnormalized_return(track.total_reward))
        lengths = np.asarray(track.length)
        for index in np.array(finished, ndmin=1).nonzero()[0].tolist():
            try:
                numbers = last_numbers(source.last_info(index), keys, self._warn)
            except Violation as violation:
                raise _in_a_step(track, violation) from None
            yield Episode(totals.item(index), lengths.item(index), numbers)

    def _begin_next_episodes(self, track: Track, finished: Any) -> None:
        """Resets the environments that have finished, with a new seed where one is due."""
        if len(track.actions) < _STEPS_BETWEEN_SEEDS and not track.segments:
            self._reset(track, None, finished)
        elif np.all(finished):
            self._reset(track, derive_seed(track.seed, "next"))
        elif track.row_seeds or self._can_seed_rows(track):
            self._seed_due_rows(track, finished)
        else:
            self._reset(track, None, finished)
            if len(track.actions) >= _STEPS_IN_A_SEGMENT:
                table = self._action_table(track)
                key = f"actions-{track.seed}-{len(track.segments)}"
                segment = Segment(key, lambda: {"actions": table}, essential=True)
                track.segments, track.actions = [*track.segments, segment], []

    def _can_seed_rows(self, track: Track) -> bool:
        """Until a row has its own seed, a replay gives it actions that were meant for other states.

        That must neither be illegal nor change anything that outlives the row's next reset.
        """
        return (
            not (
                track.segments or track.persistent.has_state or self.adapters.observations.mask_size
            )
            and track.source.can_seed_one_row()  # type: ignore[attr-defined]
        )

    def _seed_due_rows(self, track: Track, finished: np.ndarray) -> None:
        now, due = len(track.actions), {}
        for row in np.flatnonzero(finished).tolist():
            seed, since = track.row_seeds.get(row, (track.seed, 0))
            if now - since >= _STEPS_BETWEEN_SEEDS:
                due[row] = derive_seed(seed, "next", row)
        self._reset(track, None, finished & ~_mask(self.size, list(due)))
        for row, seed in due.items():
            self._reset(track, seed, _mask(self.size, [row]))
            track.row_seeds[row] = seed, now
        if due and len(track.row_seeds) == self.size:
            oldest = min(since for _, since in track.row_seeds.values())
            track.row_seeds = {row: (s, at - oldest) for row, (s, at) in track.row_seeds.items()}
            del track.actions[:oldest]

    def _reset(self, track: Track, seed: int | None, finished: Any = None) -> None:
        """Resets those that have `finished`, or else all, which begins a new record."""
        if finished is None:
            assert seed is not None
            track.seed, track.actions, track.segments, track.row_seeds = seed, [], [], {}
            track.before_seed = track.persistent.get_state()
            track.numbers_before_seed = track.changed_numbers()
        try:
            for shown in track.source.reset(seed, finished):
                self._observations.write(*shown)
        except Violation as violation:
            raise ContractError(f"At an episode's start, {violation}.") from None
        track.begin_episodes(finished)

    def _replay_with_numbers(self, track: Track, state: State) -> bool:
        """Puts back the numbers that a replay alone does not, such as a count of all episodes."""

        def missing() -> Numbers:
            return dict(state["numbers"].items() - track.persistent.numbers().items())

        whole = self._replay(track, state)
        if missing() and state["numbers_before_seed"]:
            track.persistent.set_numbers(track.first_numbers | state["numbers_before_seed"])
            whole = self._replay(track, state)
        track.persistent.set_numbers(missing())
        return whole

    def _replay(self, track: Track, state: State) -> bool:
        """Says whether the source took all the saved actions."""
        # A new environment with this seed is at the start already, and it may count its resets.
        if state["before_seed"] is not None or track.seed != state["seed"] or track.actions:
            track.persistent.set_state(state["before_seed"] or {})
            self._reset(track, state["seed"])
        track.row_seeds = {row: (seed, at) for row, seed, at in state["row_seeds"]}
        tables = [segment.read()["actions"] for segment in state["segments"]]
        try:
            for table in [*tables, state["actions"]]:
                track.actions = []
                self._replay_row_seeds(track)
                for actions in table:
                    *_, finished = self._advance(track, actions[0] if track.is_plain else actions)
                    if np.count_nonzero(finished):
                        self._reset(track, None, finished)
                    self._replay_row_seeds(track)
        except Exception:  # Off the saved path, a saved action may be illegal.
            return False
        track.segments = state["segments"]
        return True

    def _replay_row_seeds(self, track: Track) -> None:
        for row, (seed, at) in track.row_seeds.items():
            if at == len(track.actions):
                self._reset(track, seed, _mask(self.size, [row]))

    def _action_table(self, track: Track) -> np.ndarray:
        shape = self.adapters.spec.action.part.shape
        return np.reshape(track.actions, (-1, track.source.size, *shape))

    def _positions(self) -> Iterator[Arrays]:
        """Yields, for each source, the arrays by which a resume knows that it has arrived."""
        observation = self.observe()
        for track in self.tracks:
            total = track.persistent.unnormalized_return(track.total_reward)
            own = {name: part[track.source.rows] for name, part in observation.items()}
            yield {**own, "return": np.array(total), "length": np.array(track.length)}


def _mask(size: int, rows: list[int]) -> np.ndarray:
    return np.isin(np.arange(size), rows)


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
