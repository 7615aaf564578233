"""FQF with a changed loss: a penalty on quantiles that cross, which grows over the first steps."""

import tensorflow as tf

import dopa_ext


@dopa_ext.register_agent("ordered_fqf")
class OrderedFQFAgent(dopa_ext.FQFAgent):
    crossing_weight: float = 1.0  # This weighs the penalty, once it has grown.
    growth_steps: int = 10_000  # The penalty grows from 0 over this many steps.

    def loss(self, batch):
        quantiles = dopa_ext.losses.take(self.model(batch.observation), batch.action)  # [batch, N]
        crossing = tf.reduce_sum(tf.nn.relu(quantiles[:, :-1] - quantiles[:, 1:]), axis=1)
        self.report({"crossing": tf.reduce_mean(crossing)})
        growth = tf.minimum(tf.cast(self.steps, tf.float32) / self.growth_steps, 1.0)
        return super().loss(batch) + growth * self.crossing_weight * crossing
