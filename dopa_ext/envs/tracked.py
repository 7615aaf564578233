"""One environment that resets itself, reports its episodes and can be restored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.core.errors import ConfigError, ContractError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.contract import Contract, Misfit, read_reset
from dopa_ext.envs.global_random import seed_globals
from dopa_ext.envs.lasting import LastingState
from dopa_ext.envs.outcomes import Episode, last_numbers
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.vector_protocol import OneOfVector

# A true `info[LIFE_LOST]` ends the agent's episode, but not the game or its reported return.
LIFE_LOST = "life_lost"
# A seeded Atari reset costs 150 ms, and a restore replays every step since the last one.
_STEPS_BETWEEN_SEEDS = 5_000


class Outcome(NamedTuple):
    next_observation: Arrays
    reward: float
    terminated: bool
    truncated: bool
    observation: Arrays  # What to act on next: after a reset, the new episode's first.
    episode: Episode | None
    notices: dict[str, str] | None  # Warnings, by their kind.


class Restored(NamedTuple):
    exact: bool  # Whether the episode in flight goes on.
    lost_number: str | None  # An attribute that did not come back, with its two values.


class TrackedEnv:
    """Wraps one environment so that a resume can rebuild it, by replaying its seed and actions.

    An emulator's snapshot would not be exact. What outlives a reset is noted before each seed.
    """

    def __init__(self, recipe: EnvironmentRecipe, seed: int) -> None:
        seed_globals(derive_seed(seed, "making"))
        self.env, self._max_steps = recipe.make(), recipe.max_steps
        self._info_keys = recipe.info_keys
        self._lasting = LastingState(self.env)
        self._before_seed: State | None = None  # None until the second seed.
        self._seed = seed
        self._actions: list[Any] = []
        self._total_reward, self._length = 0.0, 0
        try:
            observation, info = self._reset(seed)
            space = recipe.reading.without_ignored(self.env.observation_space)
            self.adapters = Adapters(
                space, self.env.action_space, ACTION_MASK in info, recipe.reading
            )
            self._contract = Contract(space, self.adapters.observations.mask_size)
            self._begin(observation, info)
        except Misfit as misfit:
            raise ConfigError(f"At the environment's first reset, {misfit}.") from None

    def describe(self) -> tuple[str, State]:
        """The environment's name and spaces."""
        env: Any = self.env.env if isinstance(self.env, OneOfVector) else self.env
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        return name, self.adapters.describe()

    def observe(self) -> Arrays:
        return self._observation

    def restart(self, seed: int) -> None:
        self._seed, self._actions, self._before_seed = seed, [], self._lasting_state()
        self._next_episode(seed)

    def step(self, action: Any) -> Outcome:
        self._actions.append(action)
        self._length += 1
        try:
            result = self.env.step(self.adapters.actions.decode(action))
            raw, reward, terminated, truncated, info = self._contract.read_step(result)
            truncated = truncated or self._length == self._max_steps
            if terminated or truncated:
                numbers = last_numbers(info, self._info_keys, self._contract)
        except Misfit as misfit:
            raise ContractError(f"At step {self._length:,} of an episode, {misfit}.") from None
        tap = self._lasting.game_rewards
        self._total_reward = self._total_reward + reward if tap is None else tap.total
        last = self._observation = self.adapters.observations.encode(raw, info.get(ACTION_MASK))
        episode = notices = None
        if terminated or truncated:
            episode = Episode(self._total_reward, self._length, numbers)
            if len(self._actions) >= _STEPS_BETWEEN_SEEDS:
                self.restart(derive_seed(self._seed, "next"))
            else:
                self._next_episode(None)
        terminated = bool(terminated or info.get(LIFE_LOST))
        truncated = truncated and not terminated
        if self._contract.notices:
            notices = self._contract.take_notices()
        return Outcome(last, reward, terminated, truncated, self._observation, episode, notices)

    def statistics(self) -> State:
        return self._lasting.statistics()

    def freeze(self, statistics: State) -> None:
        self._lasting.freeze(statistics)

    def adopt_statistics(self, statistics: State) -> None:
        """Of another run's normalising wrappers. The episode begins anew with them."""
        self._lasting.set_state(statistics)
        self.restart(derive_seed(self._seed, "adopted"))

    def get_lasting_state(self) -> State:
        """All that a `restart` does not replace."""
        return {"lasting": self._lasting_state()}

    def set_lasting_state(self, state: State) -> None:
        self._lasting.set_state(state["lasting"])

    def get_state(self) -> State:
        return {
            "seed": self._seed,
            "before_seed": self._before_seed,
            "actions": np.array(self._actions),
            "observation": self._observation,
            "episode": [self._total_reward, self._length],
            "numbers": self._lasting.unsaved_numbers(),
            **self.get_lasting_state(),
        }

    def restore(self, state: State) -> Restored:
        """Replays the saved actions. If they lead elsewhere, it starts a new episode."""
        before_seed = state["before_seed"]
        # A new environment with this seed is at the start already. A reset more could count.
        if before_seed is not None or self._seed != state["seed"] or self._actions:
            self._lasting.set_state(before_seed or {})
            self.restart(state["seed"])
        notices: dict[str, str] = {}
        try:
            for action in state["actions"]:
                notices |= self.step(action).notices or {}
        except Exception:  # Off the saved path, a saved action may be illegal.
            exact = False
        else:
            exact = [self._total_reward, self._length] == state["episode"] and all(
                np.array_equal(part, state["observation"][name])
                for name, part in self._observation.items()
            )
        self._contract.notices |= notices
        restored = Restored(exact, self._lasting.lost_number(state["numbers"]))
        self.set_lasting_state(state)
        if not exact:
            self.restart(derive_seed(state["seed"], "after", len(state["actions"])))
        return restored

    def close(self) -> None:
        self.env.close()

    def _lasting_state(self) -> State:
        state = self._lasting.get_state()
        for key, text in self._lasting.notices().items():
            self._contract.notice(key, text)
        return state

    def _next_episode(self, seed: int | None) -> None:
        try:
            self._begin(*self._reset(seed))
        except Misfit as misfit:
            raise ContractError(f"At an episode's start, {misfit}.") from None

    def _reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            seed_globals(seed)
        return read_reset(self.env.reset(seed=seed))

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        self._contract.check_reset(observation, info)
        self._observation = self.adapters.observations.encode(observation, info.get(ACTION_MASK))
        self._total_reward, self._length = 0.0, 0
        if self._lasting.game_rewards is not None:
            self._lasting.game_rewards.total = 0.0


def refuse_shared(envs: Sequence[TrackedEnv]) -> None:
    if len({id(each.env.unwrapped) for each in envs}) < len(envs):
        raise ConfigError(
            "Runner.create_environment_fn gave the same environment twice, so two episodes would "
            "play in one game. Make a new one at each call: evaluation and each of Runner.num_envs "
            "need their own."
        )
