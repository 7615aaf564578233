"""Recurrent double DQN: Hausknecht and Stone (2015), with the stored state and the burn-in of
Kapturowski et al. (2019), "Recurrent experience replay in distributed RL".
"""

from typing import Any

import numpy as np

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import Count, Natural
from dopa_ext.core.specs import LEGAL, MEMORY, PartSpec
from dopa_ext.losses.td import best_action, take, td_loss
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.recurrent import RecurrentCore
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.value import RecurrentQNetwork
from dopa_ext.replay.sequences import Sequences, lookback, windows
from dopa_ext.replay.storage import Layout


@register_agent("drqn")
class RecurrentDQNAgent(DQNAgent):
    double_dqn: bool = True
    sequence_length: Count = 16  # The trained steps of a window; batch_size counts windows.
    burn_in: Natural = 4  # Steps before them, which only bring the memory up to date.

    def build(self) -> None:
        self.core = RecurrentCore()
        super().build()

    def create_network(self, builder: Builder) -> keras.Layer:
        return RecurrentQNetwork(builder, self.core, self.actions.count, self.dueling)

    def memory_size(self) -> int:
        return self.core.memory_size

    def action_values(self, inputs: Observation) -> tf.Tensor:
        return self.expectation(self.model(inputs)[0])

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        outputs, memory = self.model(inputs)
        return {"action": best_action(self.expectation(outputs), inputs), MEMORY: memory}

    def replay_layout(self) -> Layout:
        extras = {MEMORY: PartSpec((self.memory_size(),), "float32")}
        steps = lookback(self.burn_in, self.sequence_length)
        return super().replay_layout()._replace(extras=extras, lookback=steps)

    def batch_at(self, positions: np.ndarray, rng: np.random.Generator) -> Sequences:
        return windows(self.replay, positions, rng, self.burn_in, self.sequence_length)

    def probe(self, batch: Any) -> None:
        self.model.torso({name: part[self.burn_in] for name, part in batch.observation.items()})

    def loss(self, batch: Any) -> tf.Tensor:
        """Each window's share, so that the batch's mean is the mean over its real steps."""
        values, target_values = self.unroll(self.model, batch), self.unroll(self.target, batch)
        # From the same unroll: pairing s' with the memory stored for s would be one step off.
        later = tf.transpose(tf.range(self.sequence_length, dtype=tf.int64)[:, None] + batch.steps)

        def at_next(by_time: tf.Tensor) -> tf.Tensor:
            """[L + n, batch, actions] to [L * batch, actions]."""
            picked = tf.gather(tf.transpose(by_time, [1, 0, 2]), later, batch_dims=1)
            return _rows(tf.transpose(picked, [1, 0, 2]))

        masks = {n: at_next(p[self.burn_in :]) for n, p in batch.observation.items() if n == LEGAL}
        next_action = best_action(at_next(values if self.double_dqn else target_values), masks)
        next_value = take(at_next(target_values), next_action)
        targets = _rows(batch.reward) + _rows(batch.discount) * next_value
        taken = take(_rows(values[: self.sequence_length]), _rows(batch.action))
        real = tf.cast(batch.real, tf.float32)
        losses = real * tf.reshape(td_loss(taken, targets, self.loss_type), real.shape)
        return tf.reduce_sum(losses, axis=0) / tf.reduce_mean(tf.reduce_sum(real, axis=0))

    def unroll(self, network: keras.Layer, batch: Sequences) -> tf.Tensor:
        """The action values after the burn-in: [L + n, batch, actions]."""
        memory = batch.memory
        if self.burn_in:
            inputs = {name: _rows(part[: self.burn_in]) for name, part in batch.observation.items()}
            memory = tf.stop_gradient(network({**inputs, MEMORY: memory}, batch.before_start)[1])
        inputs = {name: _rows(part[self.burn_in :]) for name, part in batch.observation.items()}
        ended = tf.zeros([self.sequence_length + self.update_horizon, memory.shape[0]], tf.bool)
        outputs, _ = network({**inputs, MEMORY: memory}, ended)
        return tf.reshape(outputs, [*ended.shape, self.actions.count])


def _rows(values: tf.Tensor) -> tf.Tensor:
    """[time, batch, ...] to [time * batch, ...]."""
    return tf.reshape(values, [-1, *values.shape[2:]])
