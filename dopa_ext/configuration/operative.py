"""The values in force, the bindings that had no effect, and what changed since a save."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dopa_ext.agents.bases.protocol import ENVIRONMENT, Player
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import Loaded, resolve
from dopa_ext.configuration.gin_state import Configurable
from dopa_ext.configuration.statements import (
    IMPLIED,
    Binding,
    Macro,
    Place,
    Reference,
    leaves,
    map_leaves,
)
from dopa_ext.configuration.syntax import FOUND_IN, parse
from dopa_ext.core.errors import ConfigError
from dopa_ext.networks.architectures import Architecture

_PYTHON = Place("gin.bind_parameter")
_WRITABLE = (bool, int, float, str, bytes, type(None), Reference, Macro)


@dataclasses.dataclass
class OperativeConfig:
    imports: list[str]
    values: dict[str, Any]  # By key, as in 'DQNAgent.gamma'.
    folders: dict[str, str] = dataclasses.field(default_factory=dict)  # Of the imports, by module.

    @staticmethod
    def collect(
        loaded: Loaded, agent: Player, live: Mapping[Any, Mapping[str, Any]]
    ) -> "OperativeConfig":
        """Call after all is built. `live` has the values that some classes settled on."""
        values: dict[str, Any] = {}
        bound = gin_state.bound()
        for (scope, selector), left_to_gin in gin_state.called().items():
            owner = resolve(selector, _PYTHON)
            if owner.target in type(agent).__mro__[1:]:
                continue  # The running agent's own name stands for its ancestors.
            own = dict(left_to_gin)
            for name, parameter in owner.parameters().items():
                # Gin leaves out defaults that are not literals, and those behind **kwargs.
                is_agent = owner.target is type(agent)
                if parameter.default is not parameter.empty and (
                    is_agent or callable(parameter.default) or owner.target in live
                ):
                    own.setdefault(name, parameter.default)
            for name, value in live.get(owner.target, {}).items():
                # A bound reference says more than the object that it gave.
                if name not in own or _writable(gin_state.from_gin(value)):
                    own[name] = value
            if owner.target is type(agent):
                own = {name: value for name, value in own.items() if name not in agent.unused()}
            for name, value in own.items():
                # An optimizer's scope shows only on what is bound in it, so that an unscoped
                # binding still overrides the saved file.
                outer, _, inner = scope.rpartition("/")
                in_scope = bound.get((scope, selector), {})
                shared = inner in agent.optimizer_scopes and name not in in_scope
                key = Binding(outer if shared else scope, owner.name, name, None, _PYTHON).key
                values[key] = map_leaves(_plain, gin_state.from_gin(value))
        return OperativeConfig(loaded.imports, dict(sorted(values.items())), loaded.folders)

    @staticmethod
    def from_text(text: str) -> "OperativeConfig":
        statements = parse(text, "the saved configuration")
        return OperativeConfig(
            [s[0] for s in statements if not isinstance(s, Binding)],
            {s.key: s.value for s in statements if isinstance(s, Binding)},
        )

    def text(self) -> str:
        lines = ["# Every value in force. Training from this file alone repeats the run."]
        found = {module: FOUND_IN + folder for module, folder in self.folders.items()}
        lines += [f"import {module}{found.get(module, '')}" for module in self.imports]
        owner = ""
        for key, value in self.values.items():
            if owner != (owner := key.rpartition(".")[0]):
                lines.append("")
            if _writable(value):
                lines.append(f"{key} = {value!r}")
            else:
                lines.append(f"# {key} was a Python object that gin cannot name.")
        return "\n".join(lines) + "\n"

    def as_json(self) -> dict[str, Any]:
        def plain(leaf: Any) -> Any:
            return leaf if isinstance(leaf, bool | int | float | str | None) else repr(leaf)

        return {key: map_leaves(plain, value) for key, value in self.values.items()}

    def changes_since(self, saved: "OperativeConfig") -> dict[str, str]:
        """Each key whose value differs, with a line that says how."""
        current, changes = self.from_text(self.text()).values, {}
        saved = dataclasses.replace(saved, values=_in_todays_names(saved.values))
        # A scoped binding that is gone has changed too, where the unscoped one differs.
        for key in [*current, *(key for key in saved.values if "/" in key and key not in current)]:
            before, now = _in_force(saved.values, key), _in_force(current, key)
            if before and now and before != now:
                changes[key] = f"{key}: {before[0]!r} -> {now[0]!r}"
            # A run from before a hyperparameter existed had its default.
            elif now and not before and now[0] != _default(key):
                changes[key] = f"{key}: (not in force) -> {now[0]!r}"
        return changes


def _in_todays_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """How much of its module a name needs depends on its namesakes, which releases add."""

    def renamed(scoped: str) -> str:
        scope, slash, selector = scoped.rpartition("/")
        found = gin_state.matching(selector)
        return f"{scope}{slash}{found[0].name}" if len(found) == 1 else scoped

    def leaf(item: Any) -> Any:
        return Reference(renamed(item.name), item.called) if isinstance(item, Reference) else item

    keys = (key.rpartition(".") for key in values)
    pairs = zip(keys, values.values(), strict=True)
    return {
        f"{renamed(owner)}.{name}": map_leaves(leaf, value) for (owner, _, name), value in pairs
    }


def _in_force(values: Mapping[str, Any], key: str) -> list[Any]:
    """The key's value or else its unscoped one, as a list of one; or an empty list."""
    return [values[name] for name in (key, key.rpartition("/")[2]) if name in values][:1]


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
            binding = Binding(scope, selector, parameter, value, _PYTHON)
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
        if "." in switch:
            return f"{switch} is bound"
        if agent.settled_hyperparameters().get(switch) != getattr(agent, switch):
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


def _default(key: str) -> Any:
    selector, _, name = key.rpartition("/")[2].rpartition(".")
    parameter = resolve(selector, _PYTHON).parameters().get(name)
    return gin_state.from_gin(parameter and parameter.default)


def _plain(leaf: Any) -> Any:
    return leaf.item() if isinstance(leaf, np.generic) else leaf


def _writable(value: Any) -> bool:
    return all(type(leaf) in _WRITABLE for leaf in leaves(value))
