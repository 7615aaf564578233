"""Plays a trained agent in a probe, and reads what it has learnt in the states that it visits."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dopa_ext.agents.bases.actor_critic import ActorCriticAgent
from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.on_policy import OnPolicyAgent
from dopa_ext.agents.bases.protocol import Player
from dopa_ext.agents.tqc import TQCAgent
from dopa_ext.compute.backend import tf
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.losses.quantile import midpoint_taus
from dopa_ext.losses.td import take
from dopa_ext.networks.network import Observation
from dopa_ext.probes.catalogue import Expectation
from dopa_ext.probes.environments import create_probe_environment
from dopa_ext.probes.replacements import is_configurable

_STEPS = 256  # These visit every state that has an expectation many times.
_TAUS_OF_A_MEAN = (np.arange(100) + 0.5) / 100


def can_measure(agent: Player, expectation: Expectation) -> bool:
    if expectation.measure == "quantile":
        return shows_quantiles(agent)
    return expectation.measure == "share" or shows_values(agent)


def shows_values(agent: Any) -> bool:
    """Values are known only under the probe's discount, so gin must reach the agent."""
    return is_configurable(agent) and (
        isinstance(agent, ActorCriticAgent | OnPolicyAgent)
        or type(agent).action_values is not Agent.action_values
    )


def shows_quantiles(agent: Any) -> bool:
    if not (shows_values(agent) and getattr(agent, "distributional", True)):
        return False
    return isinstance(agent, TQCAgent) or type(agent).quantiles is not Agent.quantiles


class Visits:
    """These are the steps of an evaluation, in the probe that gin has bound."""

    def __init__(self, agent: Any) -> None:
        self._agent, states, shares, steps = agent, [], [], []
        size, seed = agent.setup.num_envs, agent.setup.seed
        recipe = EnvironmentRecipe(create_probe_environment)
        with contextlib.closing(Environments(recipe, size, seed)) as env:
            rollout = Rollout(agent, env, seed, training=False)
            for _ in range(_STEPS // size):
                states += [table.state for table in env.local_envs]
                transition, _ = rollout.step()
                agent.watch(transition)
                shares += [table.shares for table in env.local_envs]
                steps.append((transition.extras, transition.action))
        self._states, self._shares = np.array(states), np.array(shares)
        self._inputs, self._actions = tf.nest.map_structure(lambda *x: np.concatenate(x), *steps)
        self._read = functools.cache(self._call)

    def measure(self, expectation: Expectation) -> float:
        here, measure = self._states == expectation.state, expectation.measure
        if measure == "share":
            return float(self._shares[here, int(expectation.of)].mean())
        if measure == "value" or not shows_quantiles(self._agent):
            critics = self._read(_values)[here].mean(axis=0)
            return float(critics[np.argmax(np.abs(critics - expectation.expected))])
        taus, quantiles = (part[here].ravel() for part in self._read(_quantiles))
        order, at = np.argsort(taus), _TAUS_OF_A_MEAN if measure == "mean" else expectation.of
        return float(np.mean(np.interp(at, taus[order], quantiles[order])))

    def _call(self, function: Callable[..., Any]) -> Any:
        agent = self._agent
        names = [*agent.inputs, *agent.initial_state(1)]
        inputs = {name: tf.constant(self._inputs[name]) for name in names}
        with agent.standalone():
            outputs = function(agent, inputs, tf.constant(self._actions))
        return tf.nest.map_structure(np.asarray, outputs)


def _values(agent: Agent, inputs: Observation, actions: tf.Tensor) -> tf.Tensor:
    """Gives [steps, critics]."""
    if isinstance(agent, ActorCriticAgent):
        each = [tf.reshape(q, [len(actions), -1]) for q in agent.critics(inputs, actions)]
        return tf.stack([tf.reduce_mean(atoms, axis=1) for atoms in each], axis=1)
    if isinstance(agent, OnPolicyAgent):
        return agent.state_values(inputs)[:, None]
    return take(agent.action_values(inputs), actions)[:, None]


def _quantiles(agent: Agent, inputs: Observation, actions: tf.Tensor) -> tuple[Any, Any]:
    """Gives taus and the quantiles at them, each [steps, n]."""
    if isinstance(agent, TQCAgent):
        atoms = agent.critics(inputs, actions)[0]
        return midpoint_taus(agent.num_atoms, atoms), atoms
    taus, quantiles = agent.quantiles(inputs)
    return taus, take(quantiles, actions)
