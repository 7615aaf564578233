"""Finds the bindings that had no effect, and says why."""

import logging
import os
from collections.abc import Sequence

from dopa_ext.agents.bases.protocol import ENVIRONMENT, Player
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import Configuration, resolve
from dopa_ext.configuration.gin_state import Configurable
from dopa_ext.configuration.statements import (
    ARGUMENT,
    FROM_PYTHON,
    IMPLIED,
    STORED,
    Binding,
    referenced,
)
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.networks.architectures import Architecture


def audit(
    configuration: Configuration, agent: Player, only: Sequence[Binding] | None = None
) -> None:
    """Refuses bindings that had no effect, or only warns where a later file or flag caused that."""
    in_order, unused = list(configuration.bindings), agent.unused()
    places = {b.key: b for b in in_order if b.place != ARGUMENT}
    refusals = []
    for (scope, selector), values in gin_state.bound().items():
        for parameter, value in values.items():
            binding = Binding(scope, selector, parameter, value, FROM_PYTHON)
            binding = places.get(binding.key, binding)
            if only is not None and binding not in only:
                continue
            turned_off = _owner(binding).target in type(agent).__mro__ and parameter in unused
            if not turned_off and _was_passed(binding):
                continue
            if binding.place.translated:
                if binding.place not in (IMPLIED, STORED):
                    logging.info(f"{_short(binding)} is idle: {_reason(binding, agent)}.")
                continue
            causes = _causes(binding, in_order, agent)
            if later := _later_causes(binding, causes, in_order):
                # Whoever binds the same name, or their own environment, means to replace this.
                if not any(c.key == binding.key or _is_environment(c) for c in later):
                    logging.warning(f"{_short(binding)} is idle, because of {_shown(later[-1])}.")
            else:
                reason = _reason(binding, agent)
                refusals.append(f"{binding.place}: {_short(binding)} has no effect: {reason}.")
    if refusals:
        raise ConfigError("\n".join(refusals) + "\nRemove it, or select what it configures.")


def episodes_in_force(count: int | None, configuration: Configuration) -> int | None:
    """Gives `evaluation_episodes`, or None where a later `evaluation_steps` overrides a file's."""
    places = {b.parameter: (i, b.place) for i, b in enumerate(configuration.bindings)}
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


def _is_environment(binding: Binding) -> bool:
    return binding.parameter == "create_environment_fn"


def _was_passed(binding: Binding) -> bool:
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
    """Gives the agent's hyperparameter, or the scoped key, that turns this binding off."""
    owner = _owner(binding)
    return agent.unused().get(binding.parameter if owner.target is type(agent) else owner.name)


def _causes(idle: Binding, bindings: Sequence[Binding], agent: Player) -> set[str]:
    """Gives the keys whose values decide whether `idle` is used."""
    owner, switch, causes = _owner(idle), _switch(idle, agent), {idle.key}
    chosen = isinstance(owner.target, type) and issubclass(owner.target, Architecture)
    for binding in bindings:
        other = _owner(binding)
        parameter = other.parameters().get(binding.parameter)
        named = referenced([binding.value, gin_state.from_gin(parameter and parameter.default)])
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
            or (owner.name == "AtariPreprocessing" and _is_environment(binding))
            or (owner.target is not type(agent) and binding.parameter == "agent_name")
        ):
            causes.add(binding.key)
    return causes


def _later_causes(idle: Binding, causes: set[str], bindings: list[Binding]) -> list[Binding]:
    later = bindings[bindings.index(idle) + 1 :] if idle in bindings else []
    return [b for b in later if b.key in causes and b.place.source != idle.place.source]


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
