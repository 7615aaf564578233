"""Batches of n-step transitions."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import gin
import numpy as np

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Hyperparameters
from dopa_ext.core.limits import BatchSize
from dopa_ext.core.machine import usable_memory
from dopa_ext.core.specs import Arrays, Transition
from dopa_ext.replay.hindsight import Hindsight
from dopa_ext.replay.storage import Layout, Storage

_SHARE_OF_MEMORY = 0.95  # A replay may grow to this share at most.
_SHARE_TO_ADVISE = 0.7  # This leaves room for the networks, and for a save.
_STEPS_BEFORE_MEASURING = 200


class Batch(NamedTuple):
    """Holds a batch of n-step transitions, as NumPy arrays, or as tensors inside an update."""

    observation: dict[str, Any]  # The observation's parts by name, each [batch, ...].
    action: Any  # The action taken: [batch], or [batch, dimensions] if it is continuous.
    reward: Any  # The discounted sum of m rewards, [batch]. m is n, or less at an episode's end.
    discount: Any  # The factor gamma^m on the next value, or 0 after a termination: [batch].
    next_observation: dict[str, Any]  # The observation m steps later, each part [batch, ...].
    weight: Any  # The importance weight, [batch]. It is 1 under uniform sampling.
    positions: Any  # Where the transitions lie in the replay, for the sampler: [batch].


@gin.configurable
class ReplayBuffer(Hyperparameters):
    """Stores an agent's latest transitions, and makes batches of n-step returns from them."""

    layout: Layout = dataclasses.field(kw_only=False)
    horizon: int = dataclasses.field(kw_only=False)
    gamma: float = dataclasses.field(kw_only=False)
    example: Any = dataclasses.field(kw_only=False)  # Memory is estimated from this observation.
    goals: Any = dataclasses.field(default=None, kw_only=False)  # Makes the environment's Goals.
    dataset_steps: int | None = dataclasses.field(default=None, kw_only=False)
    # The number of transitions that are kept. The oldest go first. A data set is kept whole.
    max_capacity: Count = 1_000_000
    batch_size: BatchSize = 32  # The number of transitions in each update.
    relabelling: Callable[..., Any] | None = None  # @Hindsight gives transitions other goals.
    # Changes the images that updates see, and no others. It takes @ShiftAndIntensity, or your own
    # function of a batch of images.
    augmentation: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.hindsight: Hindsight | None = None
        if self.relabelling is not None:
            self.hindsight = self._create_hindsight(self.relabelling)
            self.layout = self.hindsight.extended(self.layout)
        if self.dataset_steps is not None:
            self.max_capacity = max(self.dataset_steps, self.horizon)
        self._check_capacity(self.example)
        self.storage = Storage(self.layout, self.max_capacity)
        self._step_offsets = np.arange(self.horizon) * self.layout.num_envs
        self._waits = self.horizon > 1 or self.hindsight is not None
        self._twin = np.random.default_rng(0)  # This copies a generator's state, to draw ahead.
        self._gammas = self.gamma ** np.arange(self.horizon + 1)

    def __len__(self) -> int:
        """Gives the number of transitions that can be sampled."""
        storage = self.storage
        waiting = self.waiting().sum() if self._waits else 0
        lost = sum(b - a for a, b in storage.near_gaps(self.horizon)) if storage.gaps else 0
        return max(0, storage.end - storage.start - int(waiting) - lost)

    def add(self, step: Transition) -> None:
        self.storage.add(step if self.hindsight is None else self.hindsight.with_achieved(step))

    def waiting(self) -> np.ndarray:
        """Gives the number of each environment's newest steps that cannot be sampled yet."""
        ages = self.storage.ages.astype(np.int64)
        return np.minimum(ages, self.horizon - 1) if self.hindsight is None else ages

    def memory_shortage(self, last_step: int) -> str | None:
        """Gives a message if the replay will not fit, as frames may compress worse later on."""
        if self.dataset_steps or self.storage.end - self.storage.start < _STEPS_BEFORE_MEASURING:
            return None
        each = self.storage.bytes_per_transition()
        fits = each * min(self.max_capacity, last_step) <= _SHARE_OF_MEMORY * self._memory
        return None if fits else self._too_large(each)

    def complete(self, positions: np.ndarray) -> np.ndarray:
        """Says which stored steps have all their n rewards, or their episode's end."""
        storage, waiting = self.storage, self.waiting()
        complete = positions < storage.end - waiting[positions % storage.stride] * storage.stride
        for start, end in storage.near_gaps(self.horizon):
            complete &= (positions < start) | (positions >= end)
        return complete

    def draw_uniform(self, rng: np.random.Generator, count: int) -> np.ndarray:
        start, end = self.storage.start, self.storage.end
        positions = rng.integers(start, end, count)
        some_incomplete = self._waits or self.storage.gaps
        while some_incomplete and (again := ~self.complete(positions)).any():
            positions[again] = rng.integers(start, end, again.sum())
        return positions

    def prefetch(self, rng: np.random.Generator, steps_ahead: int) -> None:
        """Starts to decompress the batch that `draw_uniform` will give in `steps_ahead` steps."""
        if self.storage.gains_from_prefetch() and type(rng.bit_generator) is np.random.PCG64:
            end = self.storage.end + steps_ahead
            start = max(self.storage.start, end - self.max_capacity)
            self._twin.bit_generator.state = rng.bit_generator.state
            positions = self._twin.integers(start, end, self.batch_size)
            self.storage.expect(positions, self.returns(positions)[2])

    def returns(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gives each step's n-step reward and discount, and the last summed step's position."""
        fields, size = self.storage.fields, self.storage.size
        if self.horizon == 1:  # This equals the general case, in a third of the time.
            slots = positions % size
            discount = np.float32(self.gamma) * ~fields["terminated"][slots]
            return fields["reward"][slots], discount, positions
        slots = (positions[:, None] + self._step_offsets) % size
        counted = np.ones(slots.shape, bool)
        np.logical_and.accumulate(~fields["ended"][slots[:, :-1]], axis=1, out=counted[:, 1:])
        steps = counted.sum(axis=1)
        last = positions + (steps - 1) * self.storage.stride
        reward = (fields["reward"][slots] * counted * self._gammas[:-1]).sum(axis=1)
        discount = self._gammas[steps] * ~fields["terminated"][last % size]
        return reward.astype(np.float32), discount.astype(np.float32), last

    def batch(self, positions: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        """Gives the transitions at `positions`. Hindsight relabels them only if `rng` is given."""
        reward, discount, last = self.returns(positions)
        stacks, count = self.storage.observations(positions, last), len(positions)
        if self.hindsight is not None and rng is not None:
            rows, goals = self.hindsight.draw(self.storage, positions, rng)
            steps = positions[rows]
            reward[rows], terminated = self.hindsight.outcomes(self.storage, steps, goals)
            discount[rows] = self.gamma * ~terminated
            ages = self.storage.fields["age"][steps % self.storage.size]
            self.hindsight.show(stacks["vector"], rows, goals, ages)
            self.hindsight.show(stacks["vector"], count + rows, goals, ages + 1)
        return Batch(
            observation={name: stack[:count] for name, stack in stacks.items()},
            action=self.storage.fields["action"][positions % self.storage.size],
            reward=reward,
            discount=discount,
            next_observation={name: stack[count:] for name, stack in stacks.items()},
            weight=np.ones(count, np.float32),
            positions=positions,
        )

    def _create_hindsight(self, create: Callable[..., Any]) -> Hindsight:
        if not (isinstance(create, type) and issubclass(create, Hindsight)):
            raise ConfigError("ReplayBuffer.relabelling takes @Hindsight or None.")
        if self.horizon > 1:
            raise ConfigError(
                "Hindsight needs update_horizon = 1, since later actions served the old goal. "
                "Bind that."
            )
        return create(self.goals())

    def _check_capacity(self, example: Arrays) -> None:
        least = self.layout.num_envs * self.horizon
        if self.max_capacity < least:
            raise ConfigError(
                f"ReplayBuffer.max_capacity = {self.max_capacity} cannot hold update_horizon "
                f"steps of every environment. Raise it to {least} or more."
            )
        self._memory = usable_memory()
        if (each := self.layout.bytes_per_transition(example)) * self.max_capacity > self._memory:
            raise ConfigError(self._too_large(each))

    def _too_large(self, each: int) -> str:
        if self.dataset_steps is not None:
            return (
                f"The data set's {self.dataset_steps:,} steps need about "
                f"{each * self.dataset_steps / 1e9:,.1f} GB of memory, and this process may use "
                f"{self._memory / 1e9:.1f} GB in all. Give a part of it."
            )
        return (
            f"ReplayBuffer.max_capacity = {self.max_capacity:,} needs about "
            f"{each * self.max_capacity / 1e9:,.1f} GB of memory ({each:,} bytes a transition), "
            f"and this process may use {self._memory / 1e9:.1f} GB in all. "
            f"Lower it to {int(_SHARE_TO_ADVISE * self._memory) // each:,} or less."
        )
