"""How agents depart from their greedy action. All draws come from the NumPy generator given."""

from typing import Any, NamedTuple

import numpy as np

from dopa_ext.agents.bases.scheduled import is_scheduled
from dopa_ext.core.hyperparameters import Idle
from dopa_ext.core.schedules import linear
from dopa_ext.core.specs import LEGAL, ActionSpec, Arrays

DRIFT = "noise"  # This key holds the Ornstein-Uhlenbeck process in the acting state.
# A schedule as `epsilon_train` replaces the whole linear decay from `epsilon_start`.
ONLY_WITHOUT_SCHEDULE = Idle("epsilon_train", lambda agent: is_scheduled(agent, "epsilon_train"))


def training_epsilon(agent: Any, delay: int) -> float:
    """Gives `epsilon_start` for `delay` steps, and then a linear decay to `epsilon_train`."""
    if is_scheduled(agent, "epsilon_train"):
        return agent.epsilon_train
    elapsed = agent.steps - delay
    return linear(agent.epsilon_start, agent.epsilon_train, elapsed, agent.epsilon_decay_period)


class ActionNoise(NamedTuple):
    """Adds noise to actions in [-1, 1]: Gaussian, or Ornstein-Uhlenbeck if the state has DRIFT."""

    scale: float
    reversion: float

    def perturbed(self, actions: np.ndarray, inputs: Arrays, rng: np.random.Generator) -> Arrays:
        noise, state = self.scale * rng.standard_normal(actions.shape, np.float32), {}
        if DRIFT in inputs:
            noise = state[DRIFT] = noise + (1 - self.reversion) * inputs[DRIFT]
        return {"action": (actions + noise).clip(-1, 1), **state}


def random_actions(actions: ActionSpec, inputs: Arrays, rng: np.random.Generator) -> np.ndarray:
    """Draws an action for each environment, uniformly from its legal actions or from [-1, 1]."""
    if LEGAL in inputs:
        return (rng.random(inputs[LEGAL].shape) + inputs[LEGAL]).argmax(axis=1)
    if actions.discrete:
        return rng.integers(actions.count, size=count_of(inputs))
    return rng.uniform(-1, 1, (count_of(inputs), actions.dimensions)).astype(np.float32)


def count_of(inputs: Arrays) -> int:
    """Gives the number of environments."""
    return len(next(iter(inputs.values())))
