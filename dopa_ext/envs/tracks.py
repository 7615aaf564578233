"""A track plays one source's episodes, and keeps the record from which a resume repeats them.

The record is the source's last seed and the actions since, because an emulator's snapshot would
not be exact. A new seed every few thousand steps keeps the record short. It comes only where an
episode ends by itself, so no episode is ever cut for it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dopa_ext.core.errors import ContractError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import Segment, State
from dopa_ext.envs.contract import ObservationBuffer, Violation, Warn
from dopa_ext.envs.outcomes import Episode, last_numbers
from dopa_ext.envs.persistent import Numbers, PersistentState
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.sources import Source, VectorSource
from dopa_ext.envs.spaces import Adapters

_STEPS_BETWEEN_SEEDS = 5_000  # A seeded Atari reset costs 150 ms.
_STEPS_IN_A_SEGMENT = 50_000


class Track:
    """A track takes over a source that has just had its first reset, with `seed`.

    It writes what the source shows into `observations`, which the whole batch shares.
    """

    def __init__(
        self,
        source: Source,
        seed: int,
        recipe: EnvironmentRecipe,
        adapters: Adapters,
        observations: ObservationBuffer,
        warn: Warn,
    ) -> None:
        self.source, self.seed, self.persistent = source, seed, PersistentState(source.env)
        self._recipe, self._adapters = recipe, adapters
        self._observations, self._warn = observations, warn
        self._first_numbers = self.persistent.numbers()
        # These two hold the persistent state from just before the last seed, once there are two.
        self._before_seed: State | None = None
        self._numbers_before_seed: Numbers = {}
        self._clear_record()
        self._begin_episodes(None)

    def advance(self, actions: Any) -> tuple[Any, Any, Any]:
        """Gives the reward, whether bootstrapping stops, and whether the episode has finished."""
        self._actions.append(actions)
        self._length += 1
        try:
            shown, reward, terminated, truncated, life_lost = self.source.step(actions)
            for rows, observation, mask in shown:
                self._observations.write(rows, observation, mask)
        except Violation as violation:
            raise self._step_error(violation) from None
        self._total_reward += reward
        finished = terminated | truncated
        if self._recipe.max_steps:
            finished |= self._length == self._recipe.max_steps
        return reward, terminated | life_lost, finished

    def episodes(self, finished: Any) -> Iterator[Episode]:
        """Yields what is reported of each episode that has just `finished`."""
        keys = self._recipe.info_keys
        totals = np.asarray(self.persistent.unnormalized_return(self._total_reward))
        lengths = np.asarray(self._length)
        for index in np.array(finished, ndmin=1).nonzero()[0].tolist():
            try:
                numbers = last_numbers(self.source.last_info(index), keys, self._warn)
            except Violation as violation:
                raise self._step_error(violation) from None
            yield Episode(totals.item(index), lengths.item(index), numbers)

    def begin_next_episodes(self, finished: Any) -> None:
        """Resets the environments that have `finished`, with a new seed if one is due."""
        if len(self._actions) < _STEPS_BETWEEN_SEEDS:
            self._reset(None, finished)
        else:
            self.restart(derive_seed(self.seed, "next"))

    def restart(self, seed: int) -> None:
        """Resets all the source's environments with `seed`, and begins a new record."""
        self.seed, self._before_seed = seed, self.persistent.get_state()
        self._numbers_before_seed = self._changed_numbers()
        self._clear_record()
        self._reset(seed, None)

    def position(self, observation: Arrays) -> Arrays:
        """Gives the arrays by which a resume checks that it has reached the saved moment."""
        own = {name: part[self.source.rows] for name, part in observation.items()}
        total = self.persistent.unnormalized_return(self._total_reward)
        return {**own, "return": np.array(total), "length": np.array(self._length)}

    def get_state(self) -> State:
        return {
            "seed": self.seed,
            "before_seed": self._before_seed,
            "numbers_before_seed": self._numbers_before_seed,
            "actions": self._action_table(),
            "numbers": self._changed_numbers(),
            "persistent": self.persistent.get_state(),
        }

    def replay(self, state: State) -> bool:
        """Repeats a saved record, and says whether the source took all its actions.

        It then restores the numbers that the actions alone do not, such as a count of all episodes.
        """

        def missing() -> Numbers:
            return dict(state["numbers"].items() - self.persistent.numbers().items())

        complete = self._replay_from_seed(state)
        if missing() and state["numbers_before_seed"]:
            self.persistent.set_numbers(self._first_numbers | state["numbers_before_seed"])
            complete = self._replay_from_seed(state)
        self.persistent.set_numbers(missing())
        return complete

    def _replay_from_seed(self, state: State) -> bool:
        # A new environment with this seed is at the start already, and it may count its resets.
        if state["before_seed"] is not None or self.seed != state["seed"] or self._actions:
            self.persistent.set_state(state["before_seed"] or {})
            self.restart(state["seed"])
        try:
            for actions in self._saved_actions(state):
                *_, finished = self.advance(actions)
                if np.count_nonzero(finished):
                    self._reset(None, finished)
        except Exception:  # Where the environment does not repeat itself, an action may be illegal.
            return False
        return True

    def _saved_actions(self, state: State) -> Iterator[Any]:
        return (action for (action,) in state["actions"])

    def _reset(self, seed: int | None, finished: Any) -> None:
        """Resets the environments that have `finished`, or all of them where that is None."""
        try:
            for shown in self.source.reset(seed, finished):
                self._observations.write(*shown)
        except Violation as violation:
            raise ContractError(f"At an episode's start, {violation}.") from None
        self._begin_episodes(finished)

    def _begin_episodes(self, finished: Any) -> None:
        self.persistent.begin_episode()
        # Python's own numbers are faster than NumPy's for one environment.
        self._total_reward: Any = 0.0
        self._length: Any = 0

    def _clear_record(self) -> None:
        self._actions: list[Any] = []

    def _changed_numbers(self) -> Numbers:
        """Leaves out numbers that never changed, such as a port, which a new process picks anew."""
        return dict(self.persistent.numbers().items() - self._first_numbers.items())

    def _action_table(self) -> np.ndarray:
        shape = self._adapters.spec.action.part.shape
        return np.reshape(self._actions, (-1, self.source.size, *shape))

    def _step_error(self, violation: Violation) -> ContractError:
        return ContractError(f"At step {self._length:,} of an episode, {violation}.")


class VectorTrack(Track):
    """A vector's episodes seldom end together, so it needs other ways to keep its record short.

    Where its rows are independent, each takes a new seed of its own. Otherwise the record grows,
    and the older actions go into segments, which a run saves only once.
    """

    source: VectorSource
    _segments: list[Segment]
    # Each row that has a seed of its own maps to that seed and the count of actions before it.
    _row_seeds: dict[int, tuple[int, int]]

    def begin_next_episodes(self, finished: np.ndarray) -> None:
        if len(self._actions) < _STEPS_BETWEEN_SEEDS and not self._segments:
            self._reset(None, finished)
        elif finished.all():
            self.restart(derive_seed(self.seed, "next"))
        elif self._row_seeds or self._can_seed_rows():
            self._seed_due_rows(finished)
        else:
            self._reset(None, finished)
            if len(self._actions) >= _STEPS_IN_A_SEGMENT:
                table, key = self._action_table(), f"actions-{self.seed}-{len(self._segments)}"
                segment = Segment(key, lambda: {"actions": table}, essential=True)
                self._segments, self._actions = [*self._segments, segment], []

    def get_state(self) -> State:
        row_seeds = [[row, *each] for row, each in self._row_seeds.items()]
        return {**super().get_state(), "row_seeds": row_seeds, "segments": self._segments}

    def _saved_actions(self, state: State) -> Iterator[Any]:
        """Yields the saved actions, and between them gives each row its saved seed."""
        # A run of one environment may have saved a plain one's state, which has neither key.
        self._row_seeds = {row: (seed, at) for row, seed, at in state.get("row_seeds", ())}
        self._segments = state.get("segments", [])
        for part in [*(segment.read() for segment in self._segments), state]:
            self._actions = []
            self._repeat_row_seeds()
            for actions in part["actions"]:
                yield actions
                self._repeat_row_seeds()

    def _repeat_row_seeds(self) -> None:
        for row, (seed, at) in self._row_seeds.items():
            if at == len(self._actions):
                self._reset(seed, self._mask([row]))

    def _can_seed_rows(self) -> bool:
        """Says whether it is harmless for a row to replay actions that were meant for other states.

        A resume gives a row such actions until it reaches the row's own seed. They must neither be
        illegal nor change anything that outlives a reset.
        """
        has_masks = self._adapters.observations.mask_size
        return (
            not (self._segments or self.persistent.has_state or has_masks)
            and self.source.can_seed_one_row()
        )

    def _seed_due_rows(self, finished: np.ndarray) -> None:
        now, due = len(self._actions), {}
        for row in np.flatnonzero(finished).tolist():
            seed, at = self._row_seeds.get(row, (self.seed, 0))
            if now - at >= _STEPS_BETWEEN_SEEDS:
                due[row] = derive_seed(seed, "next", row)
        self._reset(None, finished & ~self._mask(list(due)))
        for row, seed in due.items():
            self._reset(seed, self._mask([row]))
            self._row_seeds[row] = seed, now
        if due and len(self._row_seeds) == self.source.size:
            oldest = min(at for _, at in self._row_seeds.values())
            self._row_seeds = {row: (s, at - oldest) for row, (s, at) in self._row_seeds.items()}
            del self._actions[:oldest]

    def _begin_episodes(self, finished: Any) -> None:
        if finished is None:
            self._total_reward, self._length = (np.zeros(self.source.size, t) for t in (float, int))
        else:
            self._total_reward[finished] = self._length[finished] = 0

    def _clear_record(self) -> None:
        super()._clear_record()
        self._segments, self._row_seeds = [], {}

    def _mask(self, rows: list[int]) -> np.ndarray:
        return np.isin(np.arange(self.source.size), rows)

    def _step_error(self, violation: Violation) -> ContractError:
        return ContractError(f"In a step of the vector environment, {violation}.")
