"""Checks that an agent can act in the environment's action space."""

from dopa_ext.agents.bases.base import Agent
from dopa_ext.core.errors import ConfigError

# Each joint action needs an output of its own, or hundreds with a distribution of returns.
MAX_JOINT_ACTIONS = 4096


def check_joint_actions(agent: Agent) -> None:
    actions, name = agent.setup.spec.action, type(agent).__name__
    if not actions.discrete:
        raise ConfigError(
            f"{name} needs discrete actions, and the action space is {actions.description}. "
            "Use the agent sac, td3, ddpg, ppo, a2c or acktr, or discretise the actions."
        )
    if actions.count > MAX_JOINT_ACTIONS:
        raise ConfigError(
            f"{name} serves up to {MAX_JOINT_ACTIONS:,} joint actions, and the action space "
            f"{actions.description} has {actions.count:,}. Use the agent ppo, a2c or acktr."
        )


def check_bounded_actions(agent: Agent) -> None:
    actions, name = agent.setup.spec.action, type(agent).__name__
    if actions.discrete:
        raise ConfigError(
            f"{name} needs a Box of actions, and the action space is {actions.description}. "
            "Use an agent such as dqn or ppo."
        )
    if actions.unbounded:
        raise ConfigError(
            f"{name} needs finite bounds, and dimension {actions.unbounded[0]} of the action space "
            f"{actions.description} lacks one. Give the Box a real low and high, in the "
            "environment or with gymnasium.wrappers.TransformAction, or use the agent ppo."
        )
