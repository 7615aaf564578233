"""Runs an agent that follows Dopamine's begin_episode / step / end_episode protocol."""

import inspect
import pickle
import types
from collections.abc import Callable
from typing import Any, ClassVar

import gin
import numpy as np
from gymnasium import spaces

from dopa_ext.agents.bases.protocol import Player, Setup
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.core.state import State


@gin.configurable
def dopamine_agent(
    setup: Setup,
    create_agent_fn: Callable[..., Any] | None = None,  # The function that makes your agent.
) -> Player:
    """Runs an agent of Dopamine's protocol, when it is bound as `Runner.create_agent_fn`.

    Its own `create_agent_fn` takes Dopamine's `(sess, environment, summary_writer)`.
    """
    if create_agent_fn is None:
        raise ConfigError("Bind dopamine_agent.create_agent_fn to the function that makes yours.")
    agent = DopamineAgent(setup)
    agent.build()
    agent.adopt(create_agent_fn)
    return agent


class DopamineAgent(Player):
    """Wraps an agent of Dopamine's protocol, which keeps its own hyperparameters and weights."""

    whole_episodes: ClassVar[bool] = True

    def adopt(self, create: Callable[..., Any]) -> None:
        if self.setup.adapters is None:
            raise ConfigError(
                "This run's agent follows Dopamine's protocol and keeps its own weights, so only "
                "`train` can load it. Its evaluation returns are in metrics.jsonl."
            )
        if self.setup.num_envs != 1:
            raise ConfigError("Dopamine's protocol has one environment. Bind Runner.num_envs = 1.")
        self._observations, actions = self.setup.adapters.observations, self.setup.adapters.actions
        observed = self._observations.space
        if not (
            isinstance(observed, spaces.Box | spaces.Discrete)
            and isinstance(actions.space, spaces.Discrete)
        ):
            raise ConfigError(
                "Dopamine's protocol takes Box or Discrete observations and Discrete actions, and "
                f"this environment has {observed} and {actions.space}. Wrap it."
            )
        self._first_action = int(actions.space.start)
        environment = types.SimpleNamespace(observation_space=observed, action_space=actions.space)
        self.inner = create(None, environment, summary_writer=None)
        self._tells_terminal = len(inspect.signature(self.inner.end_episode).parameters) > 1
        self._reward: float | None = None  # This is None before an episode's first step.
        self._iterations, self._bundle = 0, b""

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        shown = self._observations.decode({name: part[0] for name, part in observation.items()})
        if self._reward is None:
            self.inner.eval_mode = not training
            action = self.inner.begin_episode(shown)
        else:
            action = self.inner.step(self._reward, shown)
        return np.array([int(action) - self._first_action]), {}, {}

    def observe(self, transition: Transition) -> None:
        self.steps += 1
        self.watch(transition)

    def watch(self, transition: Transition) -> None:
        self._reward, terminal = float(transition.reward[0]), bool(transition.terminated[0])
        if terminal or transition.truncated[0]:
            self.inner.end_episode(self._reward, *([terminal] if self._tells_terminal else []))
            self._reward = None

    def diagnose(self) -> dict[str, Any]:
        # This is the one call at each iteration's end, where Dopamine bundles.
        bundle = self.inner.bundle_and_checkpoint(self._folder(), self._iterations)
        self._bundle = pickle.dumps(bundle) if bundle else b""
        self._iterations += 1
        return {}

    def get_state(self) -> State:
        bundle = np.frombuffer(self._bundle, np.uint8)
        return {**super().get_state(), "iterations": self._iterations, "bundle": bundle}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._iterations, self._bundle = state["iterations"], state["bundle"].tobytes()
        if self._iterations and not (
            self._bundle
            and self.inner.unbundle(
                self._folder(), self._iterations - 1, pickle.loads(self._bundle)
            )
        ):
            raise RunError(
                f"{type(self.inner).__name__} cannot resume: it saved no bundle, or its unbundle "
                "did not return True. Correct it, or use a new --base_dir."
            )

    def _folder(self) -> str:
        assert self.setup.base_dir is not None
        folder = self.setup.base_dir / "checkpoints" / "agent"
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)
