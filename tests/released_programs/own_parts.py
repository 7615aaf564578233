"""A network and an agent as the first release's manual let users write them."""

import gin
import keras
import numpy as np
import tensorflow as tf

import dopa_ext


@gin.configurable
def released_torso(width=3):
    return keras.Sequential([keras.layers.Dense(width, "tanh"), keras.layers.LayerNormalization()])


class Values(keras.Layer):
    def __init__(self, actions):
        super().__init__()
        self.dense = keras.layers.Dense(actions, kernel_initializer="zeros")

    def call(self, inputs):
        return self.dense(inputs["vector"])


@dopa_ext.register_agent("released_bandit")
class BanditAgent(dopa_ext.Agent):
    def create_network(self, builder):
        return Values(self.actions.count)

    def build_training(self, example):
        self.learner = self.new_learner("learner", self.model)
        self.rng = self.parts["rng"] = np.random.default_rng(0)
        self.fit = self.compile(self.learn)

    def greedy(self, inputs):
        return {"action": tf.argmax(self.model(inputs), axis=1)}

    def choose(self, inputs, rng, training):
        count = len(inputs["vector"])
        if training:
            return {"action": self.rng.integers(self.actions.count, size=count)}
        return {"action": self.greedy(inputs)["action"].numpy()}

    def learn(self, observation, action, reward):
        with tf.GradientTape() as tape:
            values = tf.gather(self.model(observation), action, batch_dims=1)
            loss = tf.reduce_mean(tf.square(values - tf.cast(reward, tf.float32)))
        self.learner.minimize(tape, loss)
        return loss

    def observe(self, transition):
        self.steps += len(transition.reward)
        self.report(
            {"loss": self.fit(transition.observation, transition.action, transition.reward)}
        )

    def diagnose(self):
        return {"updates": self.steps}


@gin.configurable
def released_dropout():
    return keras.Sequential([keras.layers.Dense(3, "tanh"), keras.layers.Dropout(0.25)])


@dopa_ext.register_agent("released_td3")
class ScaledTD3Agent(dopa_ext.TD3Agent):
    scale: float = 0.5

    def build_training(self, example):
        super().build_training(example)
        self.extra = self.new_network("extra", released_dropout)
        self.extra_learner = self.new_learner("extra", self.extra)

    def loss(self, batch):
        with tf.GradientTape() as tape:
            size = tf.reduce_mean(tf.square(self.extra(batch.observation)))
        self.extra_learner.minimize(tape, size)
        return self.scale * super().loss(batch) + tf.stop_gradient(size)
