"""Builds one of our agents with the first weights, and reads what an update leaves behind."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dopa_ext
from benchmarks.parity.inputs import Arrays, first_weight


class Trial(NamedTuple):
    """What our side of a case is given."""

    name: str
    reference: Arrays  # Only its entries 'draws/...' are read.
    planted: Sequence[str] = ()  # These bindings come last.
    checkout: Path | None = None  # It holds Dopamine's gin files.


def build(trial: Trial, bindings: Sequence[str], **fields) -> dopa_ext.Runner:
    dopa_ext.load_gin_configs([], [*bindings, *trial.planted])
    runner = dopa_ext.Runner(None, seed=0, num_threads=1, evaluation_steps=0, **fields)
    variables = runner.agent.weights.variables
    set_weights(runner.agent, {name: first_weight(name, v.shape) for name, v in variables.items()})
    return runner


def set_weights(agent: dopa_ext.Agent, weights: Arrays) -> None:
    agent.weights.set_state(agent.weights.get_state() | weights)
    for target in getattr(agent, "target_networks", ()):
        target.copy()


def last_loss(agent: dopa_ext.Agent) -> float:
    return agent.averages.drain()["loss"]
