"""The agents. Importing one registers it."""

from dopa_ext.agents import (
    a2c,
    acktr,
    ddpg,
    dqn,
    drqn,
    fqf,
    iqn,
    ppo,
    pqn,
    quantile,
    rainbow,
    redo,
    td3,
)

__all__ = [
    "a2c",
    "acktr",
    "ddpg",
    "dqn",
    "drqn",
    "fqf",
    "iqn",
    "ppo",
    "pqn",
    "quantile",
    "rainbow",
    "redo",
    "td3",
]
