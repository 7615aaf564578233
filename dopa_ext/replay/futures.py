"""Transitions with the few steps that followed them, for agents that predict those."""

from typing import Any, NamedTuple

import numpy as np

from dopa_ext.replay.buffer import ReplayBuffer


class Futures(NamedTuple):
    """A Batch, and K later steps. Those have time first."""

    observation: dict[str, Any]
    action: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]
    weight: Any
    positions: Any
    future_observation: dict[str, Any]  # [K, batch, ...]: 1 to K steps later.
    future_action: Any  # [K, batch]: the action before each of them.
    real: Any  # [K, batch]: false where the episode has no such observation.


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
