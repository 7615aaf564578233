"""Windows of consecutive steps within one episode, for recurrent agents."""

from typing import Any, NamedTuple

import numpy as np

from dopa_ext.core.specs import MEMORY
from dopa_ext.replay.buffer import ReplayBuffer


class Sequences(NamedTuple):
    """Time comes first: b steps of burn-in, L trained ones, and n more observations."""

    observation: dict[str, Any]  # [b + L + n, batch, ...]
    memory: Any  # [batch, size]: what entered the first step when it was played.
    before_start: Any  # [b, batch]: padding, where the episode began within the burn-in.
    real: Any  # [L, batch]: false on the padding after the episode's end.
    action: Any  # [L, batch]
    reward: Any  # [L, batch]: n-step, like the discount.
    discount: Any  # [L, batch]
    steps: Any  # [L, batch]: how much later the observation to bootstrap from is.
    weight: Any  # [batch]
    positions: Any  # [batch]: the step that was drawn for each window.


def lookback(burn_in: int, length: int) -> int:
    """How many steps before a drawn one its window can begin."""
    return burn_in + length - 1


def windows(
    replay: ReplayBuffer, positions: np.ndarray, rng: np.random.Generator, burn_in: int, length: int
) -> Sequences:
    """A window for each position, which falls at a random place among its trained steps.

    Beginning at the position itself would train an episode's first steps far more rarely.
    """
    storage, stride = replay.storage, replay.storage.stride

    def field(name: str, at: np.ndarray) -> np.ndarray:
        return storage.fields[name][at % storage.size]

    ages = field("age", positions)
    episode_start = positions - ages * np.int64(stride)
    first = positions - np.minimum(rng.integers(length, size=len(positions)), ages) * stride
    ahead = first + np.arange(length + replay.horizon - 1)[:, None] * stride
    exists = ahead < storage.end
    exists[1:] &= ~np.logical_or.accumulate(field("ended", ahead[:-1]), axis=0)
    played = np.minimum(ahead, first + (exists.sum(axis=0) - 1) * stride)
    lead_in = first + np.arange(-burn_in, 1)[:, None] * stride
    seen = np.maximum(lead_in, episode_start)

    stacks = storage.observations(seen.ravel(), played.ravel())
    trained = played[:length]
    real = exists[:length] & replay.complete(trained)
    reward, discount, last = (x.reshape(trained.shape) for x in replay.returns(trained.ravel()))
    if hindsight := replay.hindsight:  # One goal for a whole window, from after its last step.
        rows, goals = hindsight.draw(storage, trained[-1], rng)
        steps, each = trained[:, rows], np.tile(goals, (length, 1))
        paid, ended = (
            x.reshape(steps.shape) for x in hindsight.outcomes(storage, steps.ravel(), each)
        )
        reward[:, rows], discount[:, rows] = paid, replay.gamma * ~ended
        real[1:, rows] &= ~np.logical_or.accumulate(ended[:-1], axis=0)
        shown = np.concatenate([field("age", seen), field("age", played) + 1])[:, rows]
        places = np.arange(len(shown))[:, None] * len(positions) + rows
        each = np.tile(goals, (len(shown), 1))
        hindsight.show(stacks["vector"], places.ravel(), each, shown.ravel())
    return Sequences(
        observation={n: s.reshape(-1, len(positions), *s.shape[1:]) for n, s in stacks.items()},
        memory=field(MEMORY, seen[0]),
        before_start=(lead_in < episode_start)[:-1],
        real=real,
        action=field("action", trained),
        reward=reward * real,
        discount=discount * real,
        steps=(last - trained) // stride + 1,
        weight=np.ones(len(positions), np.float32),
        positions=positions,
    )
