"""A rollout lets an agent act in environments. Training and evaluation both step through one."""

import logging

import numpy as np

from dopa_ext.agents.bases.exploration import random_actions
from dopa_ext.agents.bases.protocol import Player
from dopa_ext.core.errors import ContractError
from dopa_ext.core.seeding import derive_seed, random_stream
from dopa_ext.core.specs import LEGAL, Arrays, Transition
from dopa_ext.core.state import State, gather_state, scatter_state
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.outcomes import Episode

_ENDLESS_STEPS = 30_000  # This is above the default max_steps_per_episode.
_STEPS_TO_REHEARSE = 20


class Rollout:
    """A rollout has its own acting state and random stream, so evaluating cannot alter training."""

    def __init__(self, agent: Player, env: Environments, seed: int, training: bool) -> None:
        self.agent, self.env, self.training = agent, env, training
        self.rng = random_stream(seed, "acting")
        self.state = agent.initial_state(env.size)
        self._steps_since_an_episode = 0

    def restart(self, seed: int) -> None:
        """Begins fresh episodes that depend on `seed` alone."""
        self.env.restart(derive_seed(seed, "environment"))
        self.rng = random_stream(seed, "acting")
        self.state = self.agent.initial_state(self.env.size)
        self._steps_since_an_episode = 0

    def step(self) -> tuple[Transition, list[Episode]]:
        actions, self.state, extras = self.agent.act(
            self._observation(), self.state, self.rng, self.training
        )
        transition, episodes = self._step(actions, extras)
        if self.state:
            self._clear_acting_state(transition.terminated | transition.truncated)
        if self._steps_since_an_episode == _ENDLESS_STEPS and self._waits_for_the_end():
            logging.warning(
                f"An episode has lasted {_ENDLESS_STEPS:,} steps, and the run waits for its end. "
                "If it may never end, bind Runner.max_steps_per_episode."
            )
        return transition, episodes

    def rehearse(self) -> None:
        """Takes a few steps of random legal actions, without the agent."""
        spec = self.env.adapters.spec.action
        for _ in range(_STEPS_TO_REHEARSE):
            self._step(random_actions(spec, self._observation(), self.rng), {})

    def get_state(self) -> State:
        return {
            "env": self.env.get_state(),
            "acting": self.state,
            **gather_state({"rng": self.rng}),
        }

    def set_state(self, state: State) -> None:
        lost = self.env.restore(state["env"])
        self.state = state["acting"]
        scatter_state({"rng": self.rng}, state)
        if lost.any():
            logging.warning(
                f"{self.env.name} did not repeat itself from its seed and actions, so "
                f"{lost.sum()} episode(s) in flight end as truncated. For an exact resume, draw "
                "all its randomness from self.np_random, and give it get_state() and "
                "set_state(state) for what outlives a reset."
            )
            self._clear_acting_state(lost)
            if self.training:
                self.agent.truncate(lost)

    def _observation(self) -> Arrays:
        observation = self.env.observation
        if self._steps_since_an_episode == 0:  # No step has checked the very first observation.
            self._check(observation)
        if LEGAL in observation and not (any_legal := observation[LEGAL].any(axis=1)).all():
            raise ContractError(
                f"The action mask allows no action {self._when(int(any_legal.argmin()))}. "
                "The environment must end the episode there, or offer an action that passes."
            )
        return observation

    def _step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        transition, episodes = self.env.step(actions, extras)
        self._check({"reward": transition.reward, **transition.next_observation})
        if episodes:
            self._check(self.env.observation)
        self._steps_since_an_episode = 0 if episodes else self._steps_since_an_episode + 1
        return transition, episodes

    def _waits_for_the_end(self) -> bool:
        return not self.training or self.agent.whole_episodes

    def _clear_acting_state(self, ended: np.ndarray) -> None:
        if ended.any():
            # We copy, since the last transition shares these arrays.
            self.state = {name: part.copy() for name, part in self.state.items()}
            for part in self.state.values():
                part[ended] = 0

    def _check(self, arrays: Arrays) -> None:
        for name, values in arrays.items():
            if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
                env = int(np.argwhere(~np.isfinite(values))[0, 0])
                raise ContractError(
                    f"The environment gave {'a NaN' if np.isnan(values).any() else 'an infinite'} "
                    f"{'reward' if name == 'reward' else 'observation'} {self._when(env)}. "
                    "Correct the environment, and run the same command again."
                )

    def _when(self, env: int) -> str:
        if self.training:
            return f"at step {self.agent.steps + env + 1}"
        return f"in the evaluation at step {self.agent.steps}"
