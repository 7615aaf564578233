"""Gives a stored run the values that it began with, where a default has changed since."""

import contextlib
import dataclasses
from typing import Any

from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import Configuration
from dopa_ext.configuration.gin_state import Configurable
from dopa_ext.configuration.statements import STORED, Binding, selectors_in
from dopa_ext.configuration.syntax import config_values
from dopa_ext.runs.migrations import FORMER_VALUES


def former_values(config: str) -> dict[tuple[Configurable, str], Any]:
    """Gives the former defaults with which the run of this saved configuration was trained."""
    values = config_values(config)
    found = {}
    for name in selectors_in(values):
        for owner in gin_state.matching(name)[:1]:
            classes = [cls.__name__ for cls in getattr(owner.target, "__mro__", ())]
            for key, value in FORMER_VALUES.items():
                holder, _, parameter = key.rpartition(".")
                if holder in (owner.name, *classes) and parameter in owner.parameters():
                    default = gin_state.from_gin(owner.parameters()[parameter].default)
                    if value != default and values.get(f"{name}.{parameter}", value) == value:
                        found[owner, parameter] = value
    return found


def bind_former_values(
    configuration: Configuration, config: str, undo: contextlib.ExitStack | None = None
) -> Configuration:
    """Binds the former values that the user has not bound, until `undo` closes."""
    added = []
    for (owner, parameter), value in former_values(config).items():
        if parameter not in gin_state.bound().get(("", owner.selector), {}):
            gin_state.bind("", owner.selector, parameter, value)
            added.append(Binding("", owner.selector, parameter, value, STORED))
            if undo:
                undo.callback(gin_state.unbind, owner.selector, parameter)
    return dataclasses.replace(configuration, bindings=(*added, *configuration.bindings))
