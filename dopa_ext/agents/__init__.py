"""The agents. Importing one registers it."""

from dopa_ext.agents import (
    a2c,
    acktr,
    crossq,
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
    sac,
    td3,
    tqc,
)

__all__ = [
    "a2c",
    "acktr",
    "crossq",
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
    "sac",
    "td3",
    "tqc",
]
