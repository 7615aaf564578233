"""The agent under test: what is kept of its configuration, and a Runner for each probe."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dopa_ext
from dopa_ext.agents.bases.protocol import Player
from dopa_ext.configuration import gin_state, loading
from dopa_ext.configuration.binding import bind_all, resolve
from dopa_ext.configuration.statements import IMPLIED, Binding, Import, Reference, binding
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.core.specs import LEGAL, EnvSpec
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.reading import Reading
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.experiment.runner import Runner
from dopa_ext.experiment.settings import RunSettings
from dopa_ext.networks.architectures import Architecture
from dopa_ext.optim.optimizers import Optimizer
from dopa_ext.probes import environments
from dopa_ext.probes.catalogue import PROBES, Expectation
from dopa_ext.probes.measuring import can_measure, shows_quantiles, shows_values
from dopa_ext.probes.replacements import NETWORKS, gin_name, is_a, is_configurable, replacements
from dopa_ext.replay.buffer import ReplayBuffer

# Of the bindings of each of these classes, only those named are kept.
_KEPT = {
    RunSettings: ("create_agent_fn", "eager"),
    Architecture: ("activation", "layer_norm"),
    Optimizer: ("count_per_weight", "factored_damping"),
    ReplayBuffer: (),
}


class Subject:
    """It is made from the configuration that gin holds, and then replaces that configuration."""

    def __init__(self) -> None:
        self._written, settings = loading.loaded(), RunSettings()
        self.seed = settings.seed or 0
        spec = _own_spaces(settings)
        self._meets_masks = spec is not None and LEGAL in spec.observation
        self._networks: dict[str, Any] = {}  # These take the place of networks that do not fit.
        self._continuous, self.agent = self._first_fit(bool(spec and not spec.action.discrete))

    def runner(self, name: str, seed: int, times: int, folder: Path) -> Runner:
        has_values = shows_values(self.agent)
        own = replacements(self.agent, environments.chosen_probe(name, has_values), times)
        self._load({**_task(name, self._continuous, has_values), "Runner.seed": seed, **own})
        return Runner(folder)

    def expectations(self, name: str) -> list[Expectation]:
        probe = environments.chosen_probe(name, shows_values(self.agent))
        return [each for each in probe.expectations if can_measure(self.agent, each)]

    def why_skipped(self, name: str, asked_for: bool) -> str | None:
        """An agent need not know of masks, so they are probed only where it meets them."""
        agent, need = self.agent, PROBES[name].needs
        if need == "a Box" and not self._continuous:
            return "the agent's actions are discrete"
        if need == "a temperature" and not isinstance(agent, dopa_ext.StochasticPolicyAgent):
            return "the agent is not of SAC's family"
        if need == "quantiles" and not shows_quantiles(agent):
            return "the agent learns no distribution of returns"
        of_a_policy_gradient = need in ("advantages", "an entropy bonus")
        if of_a_policy_gradient and not isinstance(agent, dopa_ext.PolicyGradientAgent):
            return "the agent is no policy gradient"
        if need == "an entropy bonus" and "entropy_coefficient" in agent.unused():
            return "the agent has no entropy bonus"
        if need in ("masks", "an entropy bonus") and self._continuous:
            return "the agent's actions are continuous"
        if need and not is_configurable(agent):
            return "the agent keeps its settings and its inputs to itself"
        if need == "masks" and not (self._meets_masks or asked_for):
            return "your environment shows no action mask. `--probes mask` runs it anyway"
        if need == "memory" and not agent.memory_size():  # type: ignore[attr-defined]
            return "the agent is not recurrent"
        return None if self.expectations(name) else "the agent shows no values, only its behaviour"

    def replaced(self) -> list[str]:
        """Gives the keys of the agent's settings that the probes change, and of lost bindings."""
        new = {**self._networks, **replacements(self.agent, PROBES["constant"], 1)}
        owner, idle = gin_name(type(self.agent)), self.agent.unused()
        old = {f"{owner}.{k}": v for k, v in values_of(self.agent).items() if k not in idle}
        keys = [key for key in new if key in old and new[key] != gin_state.from_gin(old[key])]
        for each in self._written.bindings:
            key = each._replace(selector=resolve(each.selector, each.place).name).key
            if not key.startswith("Runner.") and (
                not _is_kept(each) or new.get(key, each.value) != each.value
            ):
                keys.append(key)
        return sorted({*keys, *(key.replace("Agent", owner) for key in self._networks)})

    def _first_fit(self, continuous: bool) -> tuple[bool, Player]:
        """Prefers the user's own network, and the kind of actions of the user's environment."""
        bound = [b.key for b in self._written.bindings if b.parameter in NETWORKS and b.value]
        names = {"network", *(key.rpartition(".")[2] for key in bound)}
        failures = []
        for self._networks in ({}, {f"Agent.{name}": Reference("MLP") for name in names}):
            for kind in (continuous, not continuous):
                try:
                    self._load(_task("action", kind, True))
                    return kind, Runner(None).agent
                except Exception as error:  # A network that does not fit may raise anything.
                    failures.append(error)
        raise failures[0]

    def _load(self, values: Mapping[str, Any]) -> None:
        """The place IMPLIED lets a binding be idle, as those of the user's environment now are."""
        kept = [each._replace(place=IMPLIED) for each in self._written.bindings if _is_kept(each)]
        ours = [binding(key, value, IMPLIED) for key, value in {**self._networks, **values}.items()]
        modules = (*self._written.imports, environments.__name__)
        imports = [Import(module, IMPLIED) for module in modules]
        loading.keep(bind_all([*imports, *kept, *ours]))


def _task(name: str, continuous: bool, has_values: bool) -> dict[str, Any]:
    return {
        "Runner.create_environment_fn": Reference("create_probe_environment"),
        "Runner.num_iterations": 1,
        "Runner.evaluation_steps": 0,
        "Runner.summary_period": 256,
        "Runner.xla": False,  # Compiling would take longer than the whole probe.
        "create_probe_environment.name": name,
        "create_probe_environment.continuous": continuous,
        "create_probe_environment.shows_values": has_values,
    }


def _is_kept(written: Binding) -> bool:
    owner = resolve(written.selector, written.place).target
    kept = next((names for base, names in _KEPT.items() if is_a(owner, base)), None)
    return written.parameter != "normalize_pictures" and (kept is None or written.parameter in kept)


def _own_spaces(settings: RunSettings) -> EnvSpec | None:
    """Opens the user's environment once. Gives None where this machine cannot."""
    reading = Reading(settings.ignored_parts, settings.observation_layout, settings.image_scale)
    recipe = EnvironmentRecipe(settings.create_environment_fn, settings.wrappers, reading=reading)
    try:
        with contextlib.closing(Environments(recipe, 1, 0)) as env:
            return env.adapters.spec
    except ConfigError as error:
        logging.info(f"The probes go on without a look at your environment: {error.message}")
        return None
