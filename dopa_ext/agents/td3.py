"""TD3: Fujimoto et al. (2018), "Addressing function approximation error in actor-critic methods".

It is DDPG with the lesser of two critics (eq. 10) and smoothed target actions (eq. 14).
"""

from typing import ClassVar

from dopa_ext.agents.ddpg import DDPGAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import NonNegative
from dopa_ext.networks.torso import Observation


@register_agent("td3")
class TD3Agent(DDPGAgent):
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5

    num_critics: ClassVar[int] = 2

    def target_actions(self, observation: Observation) -> tf.Tensor:
        actions, limit = self.target(observation), self.target_noise_clip
        smoothing = tf.clip_by_value(self.target_noise * noise.normal(actions.shape), -limit, limit)
        return tf.clip_by_value(actions + smoothing, -1.0, 1.0)
