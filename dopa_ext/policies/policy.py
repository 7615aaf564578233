"""A trained agent, outside its run."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import gin
import numpy as np

import dopa_ext.experiment.builder  # noqa: F401  It registers all that a run can name.
from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.protocol import Setup
from dopa_ext.agents.registry import create_agent
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import Configuration, bind_all, import_module, resolve
from dopa_ext.configuration.statements import Binding, Import, Reference, leaves
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Hyperparameters, Natural, checked
from dopa_ext.core.ownership import user_path
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.contract import ObservationBuffer, Violation, warn_once
from dopa_ext.envs.persistent import NORMALIZED_OUTSIDE, observation_statistics
from dopa_ext.envs.spaces import Adapters
from dopa_ext.experiment.former_values import bind_former_values
from dopa_ext.experiment.settings import RunSettings
from dopa_ext.policies import stored_code
from dopa_ext.runs.checkpoints import Checkpoints
from dopa_ext.runs.kept_policies import KeptPolicies
from dopa_ext.runs.migrations import parse_config

Which = Literal["latest", "best"] | Natural  # The number is a kept iteration's.
_MAKE_THE_AGENT = ("network", "value_network", "create_agent_fn")
_MAKE_THE_TASK = ("create_environment_fn", "wrappers")


class Policy:
    """A policy acts greedily, or with the distribution's mode, on one observation at a time."""

    def __init__(self, agent: Agent, adapters: Adapters, statistics: Arrays) -> None:
        self._agent, self._adapters, self._statistics = agent, adapters, statistics
        self._warn = warn_once()
        self._observation = ObservationBuffer(adapters.observations, 1, self._warn)
        self._action_values = agent.compile(agent.action_values)
        self._quantiles = agent.compile(agent.quantiles)
        self.reset()

    def reset(self) -> None:
        """Clears the frame stack and the memory. Call it at an episode's start."""
        self._state = self._agent.initial_state(1)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Gives an action of the environment's space. `action_mask` is `info['action_mask']`."""
        adapter = self._adapters.observations
        if action_mask is None and adapter.mask_size and not adapter.mask_in_observation:
            self._warn(
                "no mask",
                "This policy was trained with action masks, and got none, so its action may be "
                "illegal. Call policy.act(observation, info['action_mask']).",
            )
        elif action_mask is not None and not adapter.mask_size:
            self._warn(
                "idle mask",
                "This policy was trained without action masks, so it ignores the one given.",
            )
        inputs = self._inputs(observation, action_mask)
        outputs = self._agent.compiled_greedy(inputs)
        self._state = {name: outputs.get(name, inputs[name]) for name in self._state}
        return self._adapters.actions.decode(outputs["action"][0])

    def q_values(self, observation: Any) -> np.ndarray:
        """Gives [actions], as `act` would see them. It does not advance the stack or memory."""
        return self._action_values(self._inputs(observation))[0]

    def quantiles(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Gives fractions [n], and each action's ascending quantiles of return [actions, n]."""
        fractions, values = self._quantiles(self._inputs(observation))
        # Learnt quantiles can cross; sorting them only brings them nearer to the true ones.
        return fractions[0], np.sort(values[0], axis=-1)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return {**self._agent.weights.get_state(), **self._statistics}

    def _inputs(self, observation: Any, action_mask: Any = None) -> Arrays:
        mask = action_mask if self._adapters.observations.mask_size else None
        try:
            self._observation.write(0, observation, mask)
        except Violation as violation:
            raise ValueError(f"This policy takes one observation at a time: {violation}.") from None
        return self._agent.network_input(self._observation.encode(), self._state)


def load_policy(base_dir: str | os.PathLike[str], checkpoint: Which = "latest") -> Policy:
    """Loading needs no environment, and leaves the caller's gin configuration alone."""
    saved = read_policy(base_dir, checkpoint)
    with saved_configuration(saved):
        return Policy(*rebuild_agent(saved), statistics_outside(saved))


def statistics_outside(saved: State) -> Arrays:
    """Gives the statistics of a wrapper that normalised what the policy saw, with a warning."""
    if statistics := observation_statistics(saved["statistics"]):
        logging.warning(NORMALIZED_OUTSIDE)
    return statistics


def read_policy(base_dir: str | os.PathLike[str], checkpoint: Which) -> State:
    folder, which = user_path(base_dir), checked("checkpoint", checkpoint, Which)
    if isinstance(which, int):
        return KeptPolicies(folder).load(which)
    saved = Checkpoints(folder).load_policy(which)
    if saved["steps"] == 0:
        raise ConfigError(f"{base_dir} has no trained policy yet. Let it train for longer.")
    return saved


@contextlib.contextmanager
def saved_configuration(
    saved: State, more: Sequence[Binding | Import] = (), with_environment: bool = False
) -> Iterator[Configuration]:
    """Puts the run's own code and configuration in force, and then `more`, within the block."""
    config = saved["config"]
    statements = parse_config(config, "the run's operative_config.gin")
    with gin_state.isolated(), stored_code.running(saved["code"]):
        statements = [s for s in statements if _needed_or_available(s, with_environment)]
        yield bind_former_values(bind_all([*statements, *more]), config)


def runner_setting(name: str) -> Any:
    return gin.get_bindings(RunSettings).get(name, getattr(RunSettings, name))


def rebuild_agent(saved: State) -> tuple[Agent, Adapters]:
    adapters = Adapters.from_description(saved["spaces"])
    setup = Setup(adapters.spec, run_steps=lambda: runner_setting("schedule_steps") or 1)
    agent = (runner_setting("create_agent_fn") or create_agent)(setup)
    agent.weights.set_state(saved["weights"])
    agent.set_counts(saved)
    return agent, adapters


def _needed_or_available(statement: Any, with_environment: bool) -> bool:
    """Gives False for what only training needs, such as a hook, if its module is absent here."""
    try:
        if isinstance(statement, Import):
            import_module(statement)
            return True
        if statement.parameter in _MAKE_THE_AGENT:
            return True
        owner = resolve(statement.selector, statement.place).target
        # Without its argument, a function of the environment's would silently take its default.
        only_for_training = isinstance(owner, type) and issubclass(owner, Hyperparameters)
        if with_environment and (statement.parameter in _MAKE_THE_TASK or not only_for_training):
            return True
        for leaf in leaves(statement.value):
            if isinstance(leaf, Reference):
                resolve(leaf.name.rpartition("/")[2], statement.place)
    except ConfigError as error:
        if with_environment and isinstance(statement, Import):
            logging.warning(f"Going on without a module: {error.message}")
        return False
    return True
