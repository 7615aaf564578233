"""A trained agent, outside its run."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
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
from dopa_ext.core.locks import is_locked
from dopa_ext.core.ownership import user_path
from dopa_ext.core.specs import LEGAL, Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.contract import ObservationBuffer, Violation, warn_once
from dopa_ext.envs.normalization import Normalization, describe_normalizer
from dopa_ext.envs.persistent import observation_statistics
from dopa_ext.envs.reading import Reading
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.spaces import Adapters
from dopa_ext.experiment.former_values import bind_former_values
from dopa_ext.experiment.settings import RunSettings
from dopa_ext.policies import stored_code
from dopa_ext.runs.checkpoints import Checkpoints
from dopa_ext.runs.kept_policies import KeptPolicies
from dopa_ext.runs.migrations import parse_config
from dopa_ext.runs.run_folder import read_rows

Which = Literal["latest", "best"] | Natural  # The number is a kept iteration's.
_MAKE_THE_AGENT = ("network", "value_network", "create_agent_fn")
_MAKE_THE_TASK = ("create_environment_fn", "wrappers")
_UNNAMED = re.compile(r"^# (\S+) was a Python object", re.MULTILINE)


class Policy:
    """A trained policy, which `load_policy` gives. It takes one observation at a time.

    It acts greedily, or with the mode of its distribution, and never explores.
    """

    def __init__(self, saved: State, normalization: Normalization | None) -> None:
        self.agent, self.adapters = rebuild_agent(saved)
        self.normalization = normalization
        self._statistics = observation_statistics(saved["statistics"])
        self._observation = ObservationBuffer(self.adapters.observations, 1, warn_once())
        self._action_values = self.agent.compile(self.agent.action_values)
        self._quantiles = self.agent.compile(self.agent.quantiles)
        self.reset()

    def reset(self) -> None:
        """Clears the frame stack and the memory. Call it at the start of each episode."""
        self._state = self.agent.initial_state(1)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Gives an action of the environment's action space.

        A policy that was trained with `info['action_mask']` needs it as `action_mask`. A missing
        mask, or an observation that does not fit or is not finite, raises a `ValueError`.
        """
        adapter = self.adapters.observations
        if action_mask is None and adapter.mask_size and not adapter.mask_in_observation:
            raise ValueError(
                "This policy was trained with action masks, so without one its action may be "
                "illegal. Call policy.act(observation, info['action_mask'])."
            )
        if action_mask is not None and not adapter.mask_size:
            raise ValueError(
                "This policy was trained without action masks, so it cannot obey one. Leave it "
                "out, or train with the mask in the environment's info['action_mask']."
            )
        inputs = self._inputs(observation, action_mask)
        if LEGAL in inputs and not inputs[LEGAL].any():
            raise ValueError("The action mask allows no action.")
        outputs = self.agent.compiled_greedy(inputs)
        self._state = {name: outputs.get(name, inputs[name]) for name in self._state}
        return self.adapters.actions.decode(outputs["action"][0])

    def q_values(self, observation: Any) -> np.ndarray:
        """Gives the value of each action, as `act` would see it, in an array of shape [actions].

        It does not advance the frame stack or the memory. The agent must have action values.
        """
        return self._action_values(self._inputs(observation))[0]

    def quantiles(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Gives fractions [n], and each action's quantiles of the return at them [actions, n].

        Both ascend. FQF's fractions are its midpoints, and the other agents' are evenly spaced.
        The agent must be a distributional one.
        """
        fractions, values = self._quantiles(self._inputs(observation))
        # Learnt quantiles can cross; sorting them only brings them nearer to the true ones.
        return fractions[0], np.sort(values[0], axis=-1)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """These are the arrays of the acting network and of its normalisers, by name."""
        return {**self.agent.weights.get_state(), **self._statistics}

    def _inputs(self, observation: Any, action_mask: Any = None) -> Arrays:
        try:
            if self.normalization:
                if (shape := np.shape(observation)) != (due := self.normalization.mean.shape):
                    raise Violation(f"the observation has the shape {shape}, not {due}")
                observation = self.normalization.apply(observation)
            self._observation.write(0, observation, action_mask)
        except Violation as violation:
            raise ValueError(f"This policy takes one observation at a time: {violation}.") from None
        parts = self._observation.encode()
        if not all(np.isfinite(part).all() for part in parts.values()):
            raise ValueError("The observation holds a NaN or an infinite number.")
        return self.agent.network_input(parts, self._state)


def load_policy(base_dir: str | os.PathLike[str], checkpoint: Which = "latest") -> Policy:
    """Loads the policy of the run in `base_dir`, which chooses the actions that `evaluate` would.

    `checkpoint` is "latest", "best", or the number of an iteration that `Runner.keep_every` kept.
    The policy takes observations as `load_environment(base_dir)` gives them. Loading executes the
    code that the run stored, and leaves the caller's gin configuration as it was.
    """
    return rebuild_policy(read_policy(base_dir, checkpoint))


def rebuild_policy(saved: State) -> Policy:
    normalization = normalization_of(saved)
    with saved_configuration(saved):
        return Policy(saved, normalization)


def normalization_of(saved: State) -> Normalization | None:
    """Gives what the run's NormalizeObservation did, if it had one."""
    if not (statistics := observation_statistics(saved["statistics"])):
        return None
    if not (wrapper := saved.get("normalizer")):
        with saved_configuration(saved, with_environment=True):
            wrapper = describe_normalizer(saved_recipe(saved))
    if not wrapper["is_last"]:
        raise ConfigError(
            "A wrapper changes this run's observations after NormalizeObservation, so the "
            "statistics cannot be part of its policy. `evaluate` and `record` can still play it. "
            "For load_policy and export, train with NormalizeObservation after those wrappers, or "
            "with normalize_observations = True (A2C, PPO, ACKTR) in its place."
        )
    mean, variance = statistics.values()
    return Normalization(mean, variance, wrapper["epsilon"], wrapper["dtype"])


def read_policy(base_dir: str | os.PathLike[str], checkpoint: Which) -> State:
    folder, which = user_path(base_dir), checked("checkpoint", checkpoint, Which)
    if isinstance(which, int):
        return KeptPolicies(folder).load(which)
    saved, problems = Checkpoints(folder).load_policy(which)
    # An iteration's metrics are written just before its checkpoint, so a running run may be ahead.
    reached = 0 if is_locked(folder) else last_metrics(folder).get("steps", 0)
    if not problems and which == "latest" and reached > saved["steps"]:
        problems = [f"the checkpoint of step {reached:,} is missing or unfinished"]
    if problems:
        saved["note"] = (
            f"This is the policy of step {saved['steps']:,}, since {'; '.join(problems)}."
        )
        logging.warning(saved["note"])
    if saved["steps"] == 0:
        raise ConfigError(f"{base_dir} has no trained policy yet. Let it train for longer.")
    return saved


def last_metrics(folder: Path) -> dict[str, Any]:
    try:
        return dict(read_rows(folder, -1)[0])
    except (OSError, ValueError, LookupError, TypeError):  # A policy needs no metrics.
        return {}


@contextlib.contextmanager
def saved_configuration(
    saved: State, more: Sequence[Binding | Import] = (), with_environment: bool = False
) -> Iterator[Configuration]:
    """Puts the run's own code and configuration in force, and then `more`, within the block."""
    config = saved["config"]
    statements = parse_config(config, "the run's operative_config.gin")
    with gin_state.isolated(), stored_code.running(saved["code"]):
        statements = [s for s in statements if _is_kept(s, saved, with_environment)]
        yield bind_former_values(bind_all([*statements, *more]), config)


def runner_setting(name: str) -> Any:
    return gin.get_bindings(RunSettings).get(name, getattr(RunSettings, name))


def saved_recipe(saved: State) -> EnvironmentRecipe:
    """Gives the run's way to make environments. Its configuration must be in force."""
    refuse_unstored(saved, _MAKE_THE_TASK)
    task = map(runner_setting, (*_MAKE_THE_TASK, "max_steps_per_episode"))
    reading = Reading(**saved["spaces"]["reading"])
    return EnvironmentRecipe(*task)._replace(reading=reading, info_keys=runner_setting("info_keys"))


def rebuild_agent(saved: State) -> tuple[Agent, Adapters]:
    adapters = Adapters.from_description(saved["spaces"])
    setup = Setup(adapters.spec, run_steps=lambda: runner_setting("schedule_steps") or 1)
    agent = (runner_setting("create_agent_fn") or create_agent)(setup)
    refuse_unstored(saved, _MAKE_THE_AGENT)
    agent.weights.set_state(saved["weights"])
    agent.set_counts(saved)
    return agent, adapters


def refuse_unstored(saved: State, needed: Sequence[str] = ()) -> None:
    """Refuses to put a default in the place of a Python object that the run could not store.

    That matters for the `needed` parameters, and for the arguments of what has been called so far.
    """
    bound = {(s, name) for (_, s), values in gin_state.bound().items() for name in values}
    called = {selector for _, selector in gin_state.called()}
    for key in _UNNAMED.findall(saved["config"]):
        selector, _, name = key.rpartition("/")[2].rpartition(".")
        for owner in gin_state.matching(selector):
            was_used = owner.selector in called and not _has_hyperparameters(owner.target)
            if (name in needed or was_used) and (owner.selector, name) not in bound:
                raise ConfigError(
                    f"This run got its {key} as a Python object, which it could not store. Make "
                    "that object @gin.configurable in a module, and bind it by name: in training "
                    "or, for an environment, now with --gin_bindings."
                )


def _has_hyperparameters(target: Any) -> bool:
    return isinstance(target, type) and issubclass(target, Hyperparameters)


def _is_kept(statement: Binding | Import, saved: State, with_environment: bool) -> bool:
    """Gives False for what only training needs, such as a hook, if its module is absent here."""
    if isinstance(statement, Binding):
        return _needed_or_available(statement, with_environment)
    try:
        import_module(statement)
    except ConfigError:
        # An import can change an environment, as by registering another under the same id.
        if with_environment and saved["needs_every_import"]:
            raise
        return False
    return True


def _needed_or_available(statement: Binding, with_environment: bool) -> bool:
    try:
        if statement.parameter in _MAKE_THE_AGENT:
            return True
        owner = resolve(statement.selector, statement.place).target
        # Without its argument, a function of the environment's would silently take its default.
        only_for_training = _has_hyperparameters(owner)
        if with_environment and (statement.parameter in _MAKE_THE_TASK or not only_for_training):
            return True
        for leaf in leaves(statement.value):
            if isinstance(leaf, Reference):
                resolve(leaf.name.rpartition("/")[2], statement.place)
    except ConfigError:
        return False
    return True
