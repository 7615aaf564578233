"""A curiosity bonus (Burda et al., 2019), with a network and an optimizer of its own."""

import keras
import tensorflow as tf

import dopa_ext


def embedding():
    return keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(16)])


@dopa_ext.register_agent("curious_dqn")
class CuriousDQNAgent(dopa_ext.DQNAgent):
    bonus_weight: float = 1.0  # This weighs the predictor's error, which is added to the reward.

    def build_training(self, example):
        super().build_training(example)
        self.fixed = self.new_network("fixed", embedding)
        self.predictor = self.new_network("predictor", embedding)
        self.predictor_learner = self.new_learner("predictor", self.predictor)

    def loss(self, batch):
        seen = batch.next_observation
        with tf.GradientTape() as tape:
            errors = tf.reduce_mean(tf.square(self.predictor(seen) - self.fixed(seen)), axis=1)
            mean_error = tf.reduce_mean(errors)
        self.predictor_learner.minimize(tape, mean_error)
        self.report({"curiosity": mean_error})
        return super().loss(batch._replace(reward=batch.reward + self.bonus_weight * errors))
