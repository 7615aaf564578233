"""Environments stepped together. One environment is a batch of one."""

import logging
from collections.abc import Sequence

import numpy as np

from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.envs.spaces import Adapters
from dopa_ext.envs.tracked import EnvironmentRecipe, Episode, TrackedEnv


class BatchedEnv:
    """An episode that ends is reset in the same step."""

    observation: Arrays  # What to act on next.

    def __init__(self, recipe: EnvironmentRecipe, size: int, seed: int) -> None:
        self.size = size
        self.envs = [TrackedEnv(recipe, derive_seed(seed, i)) for i in range(size)]
        self.name, spaces = self.envs[0].describe()
        self.adapters = Adapters.from_description(spaces)
        self._observe()

    def restart(self, seed: int) -> None:
        for i, env in enumerate(self.envs):
            env.restart(derive_seed(seed, i))
        self._observe()

    def step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        outcomes = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        last, rewards, terminated, truncated, current, episodes = zip(*outcomes, strict=True)
        transition = Transition(
            self.observation,
            actions,
            np.array(rewards, np.float32),
            np.array(terminated),
            np.array(truncated),
            _stack(last),
            extras,
        )
        finished = [episode for episode in episodes if episode is not None]
        self.observation = _stack(current) if finished else transition.next_observation
        return transition, finished

    def get_state(self) -> State:
        return {"envs": [env.get_state() for env in self.envs]}

    def restore(self, state: State) -> np.ndarray:
        """Returns which environments could not be restored, and so start a new episode."""
        lost = [not env.restore(s) for env, s in zip(self.envs, state["envs"], strict=True)]
        if any(lost):
            logging.warning(
                f"{self.name} did not repeat itself from its seed and actions, so {sum(lost)} "
                "episode(s) in flight end as truncated. For an exact resume, draw all its "
                "randomness from self.np_random."
            )
        self._observe()
        return np.array(lost)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _observe(self) -> None:
        self.observation = _stack([env.observe() for env in self.envs])


def _stack(observations: Sequence[Arrays]) -> Arrays:
    return {name: np.array([each[name] for each in observations]) for name in observations[0]}
