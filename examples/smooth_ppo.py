"""PPO with an auxiliary loss that it reports: the policy should not change under small noise."""

import tensorflow as tf

import dopa_ext


@dopa_ext.register_agent("smooth_ppo")
class SmoothPPOAgent(dopa_ext.PPOAgent):
    smoothness_weight: float = 1.0  # This weighs the auxiliary loss.
    input_noise: float = 0.05  # This is the standard deviation of the noise on each feature.

    def policy_loss(self, batch, policy):
        vector = batch.observation["vector"]
        nearby = vector + self.input_noise * dopa_ext.random.normal(vector.shape)
        outputs = self.model({**batch.observation, "vector": nearby})
        roughness = policy.divergence(self.distribution(outputs.policy))  # [batch]
        self.report({"roughness": tf.reduce_mean(roughness)})
        return super().policy_loss(batch, policy) + self.smoothness_weight * roughness
