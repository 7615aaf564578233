"""Reads the default, range and meaning of each hyperparameter from a configurable's source."""

import functools
import inspect
import re
from typing import Any, NamedTuple

from dopa_ext.agents.registry import AGENTS
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.gin_state import Configurable
from dopa_ext.core.hyperparameters import describe


class Parameter(NamedTuple):
    default: str  # The default is written as in a gin file.
    allowed: str
    meaning: str


class Declaration(NamedTuple):
    summary: str
    agent_names: list[str]
    parameters: dict[str, Parameter]


def declarations() -> dict[str, Declaration]:
    """Gives the declaration of each shipped configurable, by gin name."""
    return {o.name: declaration(o) for o in configurables() if _is_shipped(o)}


def configurables() -> list[Configurable]:
    """Gives the shipped configurables, and those of the user's modules that are imported."""
    return [owner for name in gin_state.all_names() for owner in gin_state.matching(name)]


def agent_names(owner: Configurable) -> list[str]:
    return [name for name, cls in AGENTS.items() if cls is owner.target]


def declaration(owner: Configurable) -> Declaration:
    names, shipped = agent_names(owner), _is_shipped(owner)
    # A shipped agent's module names its paper, and its class says what a subclass may override.
    summary = (inspect.getmodule(owner.target) if names and shipped else owner.target).__doc__ or ""
    if summary.startswith(f"{owner.target.__name__}("):  # A dataclass without one makes this up.
        summary = ""
    own, parameters = () if shipped else inspect.get_annotations(owner.target), {}
    for name, parameter in sorted(owner.parameters().items(), key=lambda x: x[0] not in own):
        # A shipped parameter without a comment is passed by the Runner, and is not for users.
        if (meaning := _meaning(owner.target, name)) or not shipped:
            default = gin_state.from_gin(parameter.default)
            shown = repr(list(default) if isinstance(default, tuple) else default)
            allowed = describe(parameter.annotation) if owner.declares_ranges else ""
            parameters[name] = Parameter(
                "(no default)" if default is parameter.empty else shown, allowed, meaning
            )
    return Declaration(" ".join(summary.partition("\n\n")[0].split()), names, parameters)


def _is_shipped(owner: Configurable) -> bool:
    return owner.selector.startswith("dopa_ext.")


def _meaning(target: Any, name: str) -> str:
    """Gives the comment beside the nearest declaration of `name`, or else the one above it."""
    pattern = rf"((?:^    # .*\n)*)^    {name}: (?:.*  # (.*))?"
    for owner in getattr(target, "__mro__", [target]):
        if name in inspect.get_annotations(owner) and (
            found := re.search(pattern, _source(owner), re.MULTILINE)
        ):
            return found[2] or " ".join(found[1].replace("# ", "").split())
    return ""


@functools.cache  # Each call parses a whole module.
def _source(owner: Any) -> str:
    try:
        return inspect.getsource(owner)
    except OSError:  # A user's class may have been made by a call of `type`.
        return ""
