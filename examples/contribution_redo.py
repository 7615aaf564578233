"""ReDo with a new score: a unit's contribution to the next layer (Dohare et al., 2024)."""

import gin
import tensorflow as tf

import dopa_ext


@gin.configurable
class ContributionRecycler(dopa_ext.NeuronRecycler):
    def score(self, layer):
        """An active unit that nothing reads scores as low as a silent one."""
        activity = tf.reduce_mean(tf.abs(layer.activations), axis=0)  # [units]
        contribution = activity * layer.outgoing
        return contribution / (tf.reduce_mean(contribution) + 1e-9)
