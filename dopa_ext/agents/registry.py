"""The registry that finds an agent's class by its name."""

import contextlib
import logging
from collections.abc import Callable
from typing import TypeVar

import gin

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.protocol import Player, Setup
from dopa_ext.core.errors import ConfigError, suggest
from dopa_ext.core.hyperparameters import freeze

AgentClass = TypeVar("AgentClass", bound=type[Agent])

DEFAULT_AGENT = "dqn"
AGENTS: dict[str, type[Agent]] = {}


def register_agent(name: str) -> Callable[[AgentClass], AgentClass]:
    """Lets `create_agent.agent_name = name` pick the class, and gin bind its hyperparameters."""

    def register(cls: AgentClass) -> AgentClass:
        if not (isinstance(cls, type) and issubclass(cls, Agent)):
            raise TypeError(f"register_agent('{name}') needs a subclass of dopa_ext.Agent.")
        if (old := AGENTS.get(name, cls)).__module__ != cls.__module__:
            logging.warning(
                f"The agent name '{name}' now means {cls.__module__}.{cls.__name__}, in place of "
                f"{old.__module__}.{old.__name__}."
            )
        _make_configurable(cls)
        AGENTS[name] = cls
        return cls

    return register


def _make_configurable(cls: type[Agent]) -> None:
    with contextlib.suppress(ValueError):
        gin.get_configurable(cls)
        return
    try:
        gin.configurable(cls)
    except ValueError:  # A notebook's cell defines its class anew each time that it runs.
        with gin.config.interactive_mode():
            gin.configurable(cls)


def agent_class(name: str) -> type[Agent]:
    if name not in AGENTS:
        hint = suggest(name, AGENTS, "For your own, import its module in a gin file.")
        raise ConfigError(
            f"create_agent.agent_name = '{name}' is no agent. {hint} "
            f"The agents are: {', '.join(sorted(AGENTS))}."
        )
    return AGENTS[name]


def registered_name(agent: Player) -> str:
    """Gives the first name under which the agent's class was registered."""
    names = (name for name, cls in AGENTS.items() if cls is type(agent))
    return next(names, type(agent).__name__)


@gin.configurable
def create_agent(
    setup: Setup,
    agent_name: str = DEFAULT_AGENT,  # A name that `register_agent` gave.
) -> Agent:
    """Builds the agent that `agent_name` names, ready to act."""
    agent = agent_class(agent_name)(setup)
    agent.build()
    freeze(agent)
    return agent
