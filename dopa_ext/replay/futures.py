"""Transitions with the few steps that followed them, for agents that predict those."""

from typing import Any, NamedTuple

import numpy as np

from dopa_ext.replay.buffer import ReplayBuffer


class Futures(NamedTuple):
    """Holds the fields of a Batch, and K later steps, whose arrays have time first."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]
    weight: Any
    positions: Any
    future_observation: dict[str, Any]  # The observations 1 to K steps later, [K, batch, ...].
    future_action: Any  # The action before each future observation, [K, batch].
    real: Any  # Whether the episode has that future observation, [K, batch].


def futures(
    replay: ReplayBuffer, positions: np.ndarray, rng: np.random.Generator, count: int
) -> Futures:
    storage, batch = replay.storage, replay.batch(positions, rng)
    steps = positions + np.arange(count)[:, None] * storage.stride
    slots = steps % storage.size
    played = steps < storage.end
    played[1:] &= ~np.logical_or.accumulate(storage.fields["ended"][slots[:-1]], axis=0)
    for start, end in storage.gaps:
        played &= (positions >= end) | (steps + storage.stride < start)
    steps = np.where(played, steps, positions)
    slots = steps % storage.size
    stacks = storage.observations(positions[:0], steps.ravel())
    if hindsight := replay.hindsight:
        goals = np.tile(hindsight.shown(batch.observation["vector"]), (count, 1))
        ages = storage.fields["age"][slots].ravel() + 1
        hindsight.show(stacks["vector"], np.arange(steps.size), goals, ages)
    later = {name: stack.reshape(*steps.shape, *stack.shape[1:]) for name, stack in stacks.items()}
    real = played & ~storage.fields["terminated"][slots]
    return Futures(*batch, later, storage.fields["action"][slots], real)
