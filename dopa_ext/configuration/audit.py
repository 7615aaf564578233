"""Finds the bindings that had no effect, and says why."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from dopa_ext.agents.bases.protocol import ENVIRONMENT, Player
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import Loaded, resolve
from dopa_ext.configuration.gin_state import Configurable
from dopa_ext.configuration.statements import (
    FROM_PYTHON,
    IMPLIED,
    Binding,
    Place,
    Reference,
    leaves,
)
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.networks.architectures import Architecture


def python_arguments(instance: Any) -> list[Binding]:
    """The fields that the maker of a configurable dataclass passed itself, beating gin."""
    owner = gin_state.configurable_of(type(instance))
    if owner is None:
        return []
    key, passed = ("", owner.selector), []
    bound, from_gin = gin_state.bound().get(key, {}), gin_state.called().get(key, {})
    for name, parameter in owner.parameters().items():
        value = getattr(instance, name)
        if name not in from_gin and (name in bound or value is not parameter.default):
            shown = gin_state.from_gin(value)
            passed.append(Binding(*key, name, shown, Place("an argument in Python")))
    return passed


def audit(
    loaded: Loaded,
    agent: Player,
    only: Sequence[Binding] | None = None,
    arguments: Sequence[Binding] = (),
) -> None:
    """Refuses bindings that had no effect. One that a later source made idle is a notice."""
    places = {binding.key: binding for binding in loaded.bindings}
    in_order = [*loaded.bindings, *arguments]
    refusals = []
    for (scope, selector), values in gin_state.bound().items():
        for parameter, value in values.items():
            binding = Binding(scope, selector, parameter, value, FROM_PYTHON)
            binding = places.get(binding.key, binding)
            if (only is not None and binding not in only) or _had_effect(binding, agent):
                continue
            if binding.place.translated:
                if binding.place != IMPLIED:
                    logging.info(f"{_short(binding)} is idle: {_reason(binding, agent)}.")
                continue
            causes = _causes(binding, in_order, agent)
            if cause := _later_cause(binding, causes, in_order):
                logging.warning(f"{_short(binding)} is idle, because of {_shown(cause)}.")
            else:
                reason = _reason(binding, agent)
                refusals.append(f"{binding.place}: {_short(binding)} has no effect: {reason}.")
    if refusals:
        raise ConfigError("\n".join(refusals) + "\nRemove it, or select what it configures.")


def episodes_in_force(count: int | None, bindings: Sequence[Binding]) -> int | None:
    """A later `evaluation_steps`, such as the usual 0, beats a file's `evaluation_episodes`."""
    places = {b.parameter: (i, b.place) for i, b in enumerate(bindings)}
    steps, episodes = (places.get(f"evaluation_{unit}") for unit in ("steps", "episodes"))
    if not (steps and episodes) or count is None:
        return count
    if steps[0] > episodes[0] and steps[1].source != episodes[1].source:
        if os.path.exists(episodes[1].source):
            return None
        logging.warning(
            f"Runner.evaluation_steps is idle, because of Runner.evaluation_episodes = {count}. "
            "Leave one of them out."
        )
    return count


def _had_effect(binding: Binding, agent: Player) -> bool:
    if _owner(binding).target in type(agent).__mro__ and binding.parameter in agent.unused():
        return False
    bound = gin_state.bound()
    for (scope, selector), values in gin_state.called().items():
        if selector == binding.selector and binding.parameter in values:
            names = scope.split("/") if scope else []
            scopes = ["/".join(names[:end]) for end in range(len(names) + 1)]
            # Gin takes the binding of the innermost scope that has one.
            setters = [s for s in scopes if binding.parameter in bound.get((s, selector), {})]
            if setters[-1:] == [binding.scope]:
                return True
    return False


def _switch(binding: Binding, agent: Player) -> str | None:
    """The agent's hyperparameter, or the scoped key, that turns this binding off."""
    owner = _owner(binding)
    return agent.unused().get(binding.parameter if owner.target is type(agent) else owner.name)


def _causes(idle: Binding, bindings: Sequence[Binding], agent: Player) -> set[str]:
    """The keys whose values decide whether `idle` is used."""
    owner, switch, causes = _owner(idle), _switch(idle, agent), {idle.key}
    chosen = isinstance(owner.target, type) and issubclass(owner.target, Architecture)
    for binding in bindings:
        other = _owner(binding)
        parameter = other.parameters().get(binding.parameter)
        values = leaves([binding.value, gin_state.from_gin(parameter and parameter.default)])
        named = [x.name.rpartition("/")[2] for x in values if isinstance(x, Reference)]
        users = {c.selector for name in named for c in gin_state.matching(name.split(".")[-1])}
        if (
            owner.selector in users
            or (other.target is type(agent) and binding.parameter == switch)
            or f"{binding.scope}/{binding.parameter}" == switch
            or _short(binding) == switch
            or (
                switch == ENVIRONMENT
                and ("environment" in binding.key or "wrappers" in binding.key)
            )
            or (other.selector == owner.selector and binding.parameter == idle.parameter)
            or (chosen and (binding.parameter == "network" or "environment" in binding.key))
            or (owner.name == "AtariPreprocessing" and binding.parameter == "create_environment_fn")
            or (owner.target is not type(agent) and binding.parameter == "agent_name")
        ):
            causes.add(binding.key)
    return causes


def _later_cause(idle: Binding, causes: set[str], bindings: list[Binding]) -> Binding | None:
    later = bindings[bindings.index(idle) + 1 :] if idle in bindings else []
    found = [b for b in later if b.key in causes and b.place.source != idle.place.source]
    return found[-1] if found else None


def _reason(binding: Binding, agent: Player) -> str:
    owner = _owner(binding)
    if switch := _switch(binding, agent):
        if switch == ENVIRONMENT:
            return "this environment has no use for it"
        if "/" in switch:
            return "{1} is bound in the scope '{0}'".format(*switch.split("/"))
        if "." in switch:
            return f"{switch} is bound"
        if values_of(agent).get(switch) != getattr(agent, switch):
            return f"{type(agent).__name__}.{switch} is a schedule"
        return f"{type(agent).__name__}.{switch} is {getattr(agent, switch)!r}"
    if any(selector == binding.selector for _, selector in gin_state.called()):
        where = f" in the scope '{binding.scope}'" if binding.scope else ""
        return f"{owner.name} does not use it{where} in this run"
    return f"this run does not use {owner.name}"


def _owner(binding: Binding) -> Configurable:
    return resolve(binding.selector, binding.place)


def _short(binding: Binding) -> str:
    return binding._replace(selector=_owner(binding).name).key


def _shown(binding: Binding) -> str:
    return f"{_short(binding)} = {binding.value!r}"
