"""What a configurable's source says of its hyperparameters: default, range and meaning."""

import functools
import inspect
import re
from typing import Any, NamedTuple

from dopa_ext.agents.registry import AGENTS
from dopa_ext.configuration import gin_state
from dopa_ext.core.hyperparameters import describe

_source = functools.cache(inspect.getsource)  # Each call parses a whole module.


class Parameter(NamedTuple):
    default: str  # As a gin file writes it.
    allowed: str
    meaning: str


class Declaration(NamedTuple):
    summary: str
    agent_names: list[str]
    parameters: dict[str, Parameter]


def declarations() -> dict[str, Declaration]:
    """Those of the shipped configurables, by gin name."""
    owners = (owner for name in gin_state.all_names() for owner in gin_state.matching(name))
    return {o.name: _declaration(o) for o in owners if o.selector.startswith("dopa_ext.")}


def _declaration(owner: gin_state.Configurable) -> Declaration:
    names = [name for name, cls in AGENTS.items() if cls is owner.target]
    # An agent's module names its paper, and its class says what a subclass may override.
    summary = (inspect.getmodule(owner.target) if names else owner.target).__doc__ or ""
    parameters = {}
    for name, parameter in owner.parameters().items():
        if meaning := _meaning(owner.target, name):
            default = gin_state.from_gin(parameter.default)
            shown = repr(list(default) if isinstance(default, tuple) else default)
            parameters[name] = Parameter(shown, describe(parameter.annotation), meaning)
    return Declaration(" ".join(summary.partition("\n\n")[0].split()), names, parameters)


def _meaning(target: Any, name: str) -> str:
    """The comment beside the nearest declaration of `name`, or else the one above it."""
    pattern = rf"((?:^    # .*\n)*)^    {name}: (?:.*  # (.*))?"
    for owner in getattr(target, "__mro__", [target]):
        if name in inspect.get_annotations(owner) and (
            found := re.search(pattern, _source(owner), re.MULTILINE)
        ):
            return found[2] or " ".join(found[1].replace("# ", "").split())
    return ""
