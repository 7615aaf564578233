import math

import tensorflow as tf

import dopa_ext


@dopa_ext.register_agent("mellow")
class MellowAgent(dopa_ext.DQNAgent):
    # An annotated attribute is a hyperparameter, which gin can bind.
    omega: float = 10.0

    def loss(self, batch):
        """Each sample's loss, [batch]. It runs inside one compiled update."""
        next_values = self.expectation(self.target(batch.next_observation))  # [batch, actions]
        count = next_values.shape[1]
        mellowmax = (
            tf.reduce_logsumexp(self.omega * next_values, 1) - math.log(count)
        ) / self.omega

        # The reward is the n-step sum. The discount is 0 after a termination.
        targets = tf.stop_gradient(batch.reward + batch.discount * mellowmax)
        values = self.action_values(batch.observation) * tf.one_hot(batch.action, count)
        return tf.square(targets - tf.reduce_sum(values, 1))

    def unused(self):
        """A binding of these would do nothing, so it is refused."""
        return {**super().unused(), "double_dqn": None, "loss_type": None}

    def diagnose(self):
        """More numbers for metrics.jsonl and TensorBoard, once an iteration."""
        return {**super().diagnose(), "omega": self.omega}
