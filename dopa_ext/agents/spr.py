"""SPR: Schwarzer et al. (2021), "Data-efficient RL with self-predictive representations"."""

from typing import Any

import numpy as np

from dopa_ext.agents.rainbow import RainbowAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import NonNegative
from dopa_ext.core.limits import Depth
from dopa_ext.core.schedules import Scheduled
from dopa_ext.losses.shapes import one_for_each_sample
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.predictive import SPRNetwork, TransitionModel
from dopa_ext.optim.learner import Learner
from dopa_ext.replay.futures import Futures, futures


@register_agent("spr")
class SPRAgent(RainbowAgent):
    """SPR is Rainbow that also predicts its own next latent states.

    A batch is a `Futures`. A subclass may override `prediction_loss`, and every method that a
    subclass of `RainbowAgent` may.
    """

    jumps: Depth = 5  # The number of steps that the transition model predicts, K.
    spr_weight: Scheduled[NonNegative] = 5.0  # Weighs the prediction loss.

    def prediction_loss(self, batch: Futures) -> tf.Tensor:
        """Gives the prediction loss of Schwarzer et al. (2021), eq. 4, as [batch].

        It is written as the squared distance of unit vectors, and averaged over the K steps.
        """
        latents, unrolled = self.model.latents(batch.observation, training=False), []
        for actions in tf.unstack(batch.future_action):
            unrolled.append(latents := self.transition(latents, actions))
        predictions = self.transition.predictor(self.model.projection(tf.concat(unrolled, axis=0)))
        rows = {n: tf.reshape(p, [-1, *p.shape[2:]]) for n, p in batch.future_observation.items()}
        targets = self.target.projection(self.target.latents(rows, training=False))
        predictions, targets = (  # Each is [K * batch, units].
            tf.math.l2_normalize(tf.cast(each, tf.float32), axis=1)
            for each in (predictions, tf.stop_gradient(targets))
        )
        distances = tf.reshape(tf.reduce_sum(tf.square(predictions - targets), 1), batch.real.shape)
        return tf.reduce_mean(distances * tf.cast(batch.real, tf.float32), axis=0)

    def added_loss(self, batch: Any) -> tf.Tensor:
        losses = one_for_each_sample(self.prediction_loss(batch), batch.weight.shape[0])
        self.report({"prediction_loss": tf.reduce_mean(losses)})
        return super().added_loss(batch) + self.spr_weight * losses

    def batch_at(self, positions: np.ndarray, rng: np.random.Generator) -> Futures:
        return futures(self.replay, positions, rng, self.jumps)

    def create_network(self, builder: Builder) -> keras.Layer:
        atoms = self.num_atoms if self.distributional else 1
        return SPRNetwork(builder, self.actions.count, atoms, self.dueling)

    def create_learner(self) -> Learner:
        self.transition = TransitionModel(self.builder(), self.model.torso, self.actions.count)
        self.transition(tf.zeros([1, self.model.torso.width]), tf.zeros([1], tf.int64))
        rule = self.new_rule("learner", self.optimizer)
        return self.add_learner("learner", [self.model, self.transition], rule)
