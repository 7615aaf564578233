"""Collects the values that are in force in a run, and finds what has changed since a save."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.configuration import gin_state, user_code
from dopa_ext.configuration.binding import Configuration, resolve
from dopa_ext.configuration.statements import (
    ARGUMENT,
    FROM_PYTHON,
    SAVED_HEADING,
    Binding,
    Reference,
    is_writable,
    map_leaves,
)
from dopa_ext.configuration.syntax import config_values


@dataclasses.dataclass
class OperativeConfig:
    imports: list[str]
    values: dict[str, Any]  # The keys are such as 'DQNAgent.gamma'.
    code: user_code.Code = dataclasses.field(default_factory=dict)

    @staticmethod
    def collect(
        configuration: Configuration, agent: Player, live: Mapping[Any, Mapping[str, Any]]
    ) -> "OperativeConfig":
        """Collects a built run's values. `live` has some classes' final values, unknown to gin."""
        values: dict[str, Any] = {}
        bound = gin_state.bound()
        passed = {(b.selector, b.parameter) for b in configuration.bindings if b.place == ARGUMENT}
        for (scope, selector), left_to_gin in gin_state.called().items():
            owner = resolve(selector, FROM_PYTHON)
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
                is_passed = (selector, name) in passed
                if name not in own or is_passed or is_writable(gin_state.from_gin(value)):
                    own[name] = value
            for name, value in agent.resolved.get(owner.target, {}).items():
                own[name] = value if own.get(name) is None else own[name]
            if owner.target is type(agent):
                unused = agent.unused()
                own = {name: value for name, value in own.items() if name not in unused}
            for name, value in own.items():
                # An optimizer's scope shows only on what is bound in it, so that an unscoped
                # binding still overrides the saved file.
                outer, _, inner = scope.rpartition("/")
                in_scope = bound.get((scope, selector), {})
                shared = inner in agent.optimizer_scopes and name not in in_scope
                key = Binding(outer if shared else scope, owner.name, name, None, FROM_PYTHON).key
                values[key] = map_leaves(_plain, gin_state.from_gin(value))
        return OperativeConfig(list(configuration.imports), dict(sorted(values.items())))

    def text(self) -> str:
        lines = [f"{SAVED_HEADING} alone repeats the run."]
        lines += user_code.digest_lines(user_code.digests(self.code))
        lines += [f"import {module}" for module in self.imports]
        owner = ""
        for key, value in self.values.items():
            if owner != (owner := key.rpartition(".")[0]):
                lines.append("")
            if is_writable(value):
                lines.append(f"{key} = {value!r}")
            else:
                lines.append(f"# {key} was a Python object that gin cannot name.")
        return "\n".join(lines) + "\n"

    def as_json(self) -> dict[str, Any]:
        def plain(leaf: Any) -> Any:
            return leaf if isinstance(leaf, bool | int | float | str | None) else repr(leaf)

        return {key: map_leaves(plain, value) for key, value in self.values.items()}

    def changes_since(self, saved: Mapping[str, Any]) -> dict[str, str]:
        """Gives each key whose value differs, with a line that says how."""
        current, changes = config_values(self.text()), {}
        saved = _in_todays_names(saved)
        # A scoped binding that is gone has changed too, where the unscoped one differs.
        for key in [*current, *(key for key in saved if "/" in key and key not in current)]:
            before, now = _in_force(saved, key), _in_force(current, key)
            if before and now and before != now:
                changes[key] = f"{key}: {before[0]!r} -> {now[0]!r}"
            # A run from before a hyperparameter existed had its default.
            elif now and not before and now[0] != _default(key):
                changes[key] = f"{key}: (not in force) -> {now[0]!r}"
        return changes


def _in_todays_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Spells each name as now, since a name needs more of its module once another class has it."""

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
    """Gives a list with the key's value, or else with its unscoped value, or else with none."""
    return [values[name] for name in (key, key.rpartition("/")[2]) if name in values][:1]


def _default(key: str) -> Any:
    selector, _, name = key.rpartition("/")[2].rpartition(".")
    parameter = resolve(selector, FROM_PYTHON).parameters().get(name)
    return gin_state.from_gin(parameter and parameter.default)


def _plain(leaf: Any) -> Any:
    return leaf.item() if isinstance(leaf, np.generic) else leaf
