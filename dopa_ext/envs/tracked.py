"""One environment that resets itself, reports its episodes and can be restored."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.observations import ACTION_MASK
from dopa_ext.envs.spaces import Adapters

# A true `info[LIFE_LOST]` ends the agent's episode, but not the game or its reported return.
LIFE_LOST = "life_lost"
# A seeded Atari reset costs 150 ms, and a restore replays every step since the last one.
_STEPS_BETWEEN_SEEDS = 5_000


class EnvironmentRecipe(NamedTuple):
    create: Callable[[], gym.Env]
    wrappers: Sequence[Callable[[gym.Env], gym.Env]] = ()
    max_steps: int | None = None

    def make(self) -> gym.Env:
        env = _checked(self.create(), "Runner.create_environment_fn")
        for wrap in self.wrappers:
            env = _checked(wrap(env), "One of Runner.wrappers")
        return env


def _checked(env: Any, maker: str) -> gym.Env:
    if not isinstance(env, gym.Env):
        raise ConfigError(f"{maker} gave a {type(env).__name__}. It must give one gymnasium.Env.")
    return env


class Episode(NamedTuple):
    total_reward: float
    length: int


class Outcome(NamedTuple):
    next_observation: Arrays
    reward: float
    terminated: bool
    truncated: bool
    observation: Arrays  # What to act on next: after a reset, the new episode's first.
    episode: Episode | None


class TrackedEnv:
    """Wraps one environment so that a resume can rebuild it, by replaying its seed and actions.

    An emulator's snapshot would not be exact.
    """

    def __init__(self, recipe: EnvironmentRecipe, seed: int) -> None:
        self.env, self._max_steps = recipe.make(), recipe.max_steps
        self._seed = seed
        self._actions: list[Any] = []
        observation, info = self._reset(seed)
        self.adapters = Adapters(
            self.env.observation_space, self.env.action_space, ACTION_MASK in info
        )
        try:
            self._observation = self._encode(observation, info)
        except RunError as error:
            raise ConfigError(error.message) from None

    def describe(self) -> tuple[str, State]:
        """The environment's name and spaces."""
        name = self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__
        return name, self.adapters.describe()

    def observe(self) -> Arrays:
        return self._observation

    def restart(self, seed: int) -> None:
        self._seed, self._actions = seed, []
        self._observation = self._encode(*self._reset(seed))

    def step(self, action: Any) -> Outcome:
        self._actions.append(action)
        raw, reward, terminated, truncated, info = self.env.step(
            self.adapters.actions.decode(action)
        )
        if type(reward) is not float:
            reward = np.asarray(reward, float).item()
        self._total_reward += reward
        self._length += 1
        last = self._observation = self._encode(raw, info)
        episode = None
        truncated = truncated or self._length == self._max_steps
        if terminated or truncated:
            episode = Episode(self._total_reward, self._length)
            if len(self._actions) >= _STEPS_BETWEEN_SEEDS:
                self.restart(derive_seed(self._seed, "next"))
            else:
                self._observation = self._encode(*self._reset(None))
        terminated = bool(terminated or info.get(LIFE_LOST))
        truncated = bool(truncated) and not terminated
        return Outcome(last, reward, terminated, truncated, self._observation, episode)

    def get_state(self) -> State:
        return {
            "seed": self._seed,
            "actions": np.array(self._actions),
            "observation": self._observation,
            "episode": [self._total_reward, self._length],
        }

    def restore(self, state: State) -> bool:
        """Replays the saved actions. If they lead elsewhere, starts anew and returns False."""
        self.restart(state["seed"])
        try:
            for action in state["actions"]:
                self.step(action)
        except Exception:  # Off the saved path, a saved action may be illegal.
            exact = False
        else:
            exact = [self._total_reward, self._length] == state["episode"] and all(
                np.array_equal(part, state["observation"][name])
                for name, part in self._observation.items()
            )
        if not exact:
            self.restart(derive_seed(state["seed"], "after", len(state["actions"])))
        return exact

    def close(self) -> None:
        self.env.close()

    def _reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        self._total_reward, self._length = 0.0, 0
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(
                "The environment's reset() must return (observation, info), as Gymnasium's do."
            )
        return result

    def _encode(self, observation: Any, info: dict[str, Any]) -> Arrays:
        try:
            return self.adapters.observations.encode(observation, info.get(ACTION_MASK))
        except (ValueError, TypeError, LookupError) as error:
            raise RunError(
                f"The environment gave an observation or action mask that does not fit its "
                f"space {self.env.observation_space} ({error}). Correct the one or the other."
            ) from None
