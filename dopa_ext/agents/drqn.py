"""Recurrent double DQN: Hausknecht and Stone (2015), with the stored state and the burn-in of
Kapturowski et al. (2019), "Recurrent experience replay in distributed RL".
"""

from typing import Any, Literal

import numpy as np

from dopa_ext.agents.bases.value_agent import HuberThreshold, ValueAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.limits import Delay, Span
from dopa_ext.core.specs import ENDED, LEGAL, MEMORY, Arrays, PartSpec
from dopa_ext.losses.td import best_action, take, td_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Observation
from dopa_ext.networks.recurrent import RecurrentCore
from dopa_ext.networks.value import RecurrentQNetwork
from dopa_ext.replay.buffer import Batch
from dopa_ext.replay.sequences import Sequences, lookback, windows
from dopa_ext.replay.storage import Layout

# In the batch that `next_action` gets, the online values under this key replace the next
# observation.
_ONLINE_VALUES = "online_values"


@register_agent("drqn")
class RecurrentDQNAgent(ValueAgent):
    """Recurrent DQN is double DQN with a memory, which learns from windows of consecutive steps.

    The networks give their outputs and the next memory. A batch is a `Sequences`, with time first.

    A subclass may override `loss`, `expectation`, `action_values` and `next_action`.
    """

    double_dqn = True
    # The number of trained steps in a window, L. `batch_size` counts windows.
    sequence_length: Span = 16
    # The number of steps before the trained ones, which only bring the memory up to date.
    burn_in: Delay = 4
    loss_type: Literal["mse", "huber"] = "mse"  # The loss of a TD error.
    huber_threshold: HuberThreshold = 1.0  # The error beyond which the Huber loss is linear.

    def loss(self, batch: Any) -> tf.Tensor:
        """Gives each window's share of the TD loss (van Hasselt et al., 2016, eq. 4), as [batch].

        The shares are scaled so that their mean is the mean over the steps that are not padding.
        """
        values, target_values = self.unroll(self.model, batch), self.unroll(self.target, batch)
        # The next values come from the same unroll, since pairing s' with the memory that was
        # stored for s would be one step off.
        later = tf.transpose(tf.range(self.sequence_length, dtype=tf.int64)[:, None] + batch.steps)

        def at_next(by_time: tf.Tensor) -> tf.Tensor:
            """Picks each step's next values: [L + n, batch, actions] to [L * batch, actions]."""
            picked = tf.gather(tf.transpose(by_time, [1, 0, 2]), later, batch_dims=1)
            return _rows(tf.transpose(picked, [1, 0, 2]))

        masks = {n: at_next(p[self.burn_in :]) for n, p in batch.observation.items() if n == LEGAL}
        following = {_ONLINE_VALUES: at_next(values), **masks}
        action, reward, discount = map(_rows, (batch.action, batch.reward, batch.discount))
        steps = Batch({}, action, reward, discount, following, weight=None, positions=None)
        next_values = at_next(target_values)
        next_value = take(next_values, self.next_action(steps, next_values))  # [L * batch]
        targets = reward + discount * next_value
        taken = take(_rows(values[: self.sequence_length]), action)
        losses = td_loss(taken, targets, self.loss_type, self.huber_threshold)
        real = tf.cast(batch.real, tf.float32)  # [L, batch]
        losses = real * tf.reshape(losses, real.shape)
        return tf.reduce_sum(losses, axis=0) / tf.reduce_mean(tf.reduce_sum(real, axis=0))

    def unroll(self, network: keras.Layer, batch: Sequences) -> tf.Tensor:
        """Gives the action values after the burn-in, [L + n, batch, actions]."""
        memory = batch.memory
        if self.burn_in:
            inputs = {name: _rows(part[: self.burn_in]) for name, part in batch.observation.items()}
            inputs |= {MEMORY: memory, ENDED: batch.before_start}
            memory = tf.stop_gradient(network(inputs, training=False)[1])
        inputs = {name: _rows(part[self.burn_in :]) for name, part in batch.observation.items()}
        ended = tf.zeros([self.sequence_length + self.update_horizon, memory.shape[0]], tf.bool)
        outputs, _ = network({**inputs, MEMORY: memory, ENDED: ended})
        return tf.reshape(self.expectation(outputs), [*ended.shape, self.actions.count])

    def next_action(self, batch: Batch, target_values: tf.Tensor) -> tf.Tensor:
        """Gives the action to bootstrap from, for each step of each window: [L * batch].

        The unroll in `loss` has already computed the online network's values.
        """
        following = batch.next_observation
        return best_action(
            following[_ONLINE_VALUES] if self.double_dqn else target_values, following
        )

    def action_values(self, observation: Observation) -> tf.Tensor:
        return self.expectation(self.model(observation)[0])

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        return {**super().greedy(inputs), MEMORY: self.model(inputs)[1]}

    def build(self) -> None:
        self.core = RecurrentCore()
        super().build()

    def create_network(self, builder: Builder) -> keras.Layer:
        return RecurrentQNetwork(builder, self.core, self.actions.count, self.dueling)

    def memory_size(self) -> int:
        return self.core.memory_size

    def replay_layout(self) -> Layout:
        extras = {MEMORY: PartSpec((self.memory_size(),), "float32")}
        steps = lookback(self.burn_in, self.sequence_length)
        return super().replay_layout()._replace(extras=extras, lookback=steps)

    def batch_at(self, positions: np.ndarray, rng: np.random.Generator) -> Sequences:
        return windows(self.replay, positions, rng, self.burn_in, self.sequence_length)

    def probe_sample(self, rng: np.random.Generator, count: int) -> tuple[Arrays, np.ndarray]:
        batch = self.batch_at(self.replay.draw_uniform(rng, count), rng)
        first = {name: part[self.burn_in] for name, part in batch.observation.items()}
        return {**first, MEMORY: batch.memory}, batch.action[0]


def _rows(values: tf.Tensor) -> tf.Tensor:
    """Reshapes [time, batch, ...] to [time * batch, ...]."""
    return tf.reshape(values, [-1, *values.shape[2:]])
