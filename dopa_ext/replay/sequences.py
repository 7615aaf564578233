"""Windows of consecutive steps within one episode, for recurrent agents."""

from typing import Any, NamedTuple

import numpy as np

from dopa_ext.core.specs import MEMORY
from dopa_ext.replay.buffer import ReplayBuffer


class Sequences(NamedTuple):
    """Holds windows with time first: b burn-in steps, L trained steps, and n observations."""

    observation: dict[str, Any]  # [b + L + n, batch, ...]
    memory: Any  # The memory that entered the first step when it was played, [batch, size].
    before_start: Any  # True on the padding where the episode began within the burn-in, [b, batch].
    real: Any  # False on the padding after the episode's end, [L, batch].
    action: Any  # [L, batch]
    reward: Any  # The n-step reward, [L, batch].
    discount: Any  # The n-step discount, [L, batch].
    steps: Any  # How many steps later the observation to bootstrap from is, [L, batch].
    weight: Any  # [batch]
    positions: Any  # The step that was drawn for each window, [batch].


def lookback(burn_in: int, length: int) -> int:
    """Gives the most steps by which a window can begin before its drawn step."""
    return burn_in + length - 1


def windows(
    replay: ReplayBuffer, positions: np.ndarray, rng: np.random.Generator, burn_in: int, length: int
) -> Sequences:
    """Gives a window for each position, which falls at a random place among its trained steps.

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
    if hindsight := replay.hindsight:  # A whole window gets one goal, from after its last step.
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
