"""Terms for a value agent's `offline_terms`. Each maps the agent and a batch to [batch]."""

from typing import Any

import gin

from dopa_ext.compute.backend import tf
from dopa_ext.compute.context import without_training
from dopa_ext.core.hyperparameters import Hyperparameters, NonNegative
from dopa_ext.losses.offline import coadaptation, conservative_loss
from dopa_ext.losses.td import only_legal
from dopa_ext.replay.buffer import Batch


def conservative_term(agent: Any, batch: Batch) -> tf.Tensor:
    """Gives the conservative term of Kumar et al. (2020), eq. 4, as [batch], and reports it."""
    with without_training():
        values = only_legal(agent.action_values(batch.observation), batch.observation)
    losses = conservative_loss(values, batch.action)
    agent.report({"conservative_loss": tf.reduce_mean(losses)})
    return losses


@gin.configurable
class CQLTerm(Hyperparameters):
    """Pushes down the values of actions that the data does not take (Kumar et al., 2020)."""

    coefficient: NonNegative = 0.1  # The term's weight beside the agent's loss.

    def __call__(self, agent: Any, batch: Batch) -> tf.Tensor:
        return self.coefficient * conservative_term(agent, batch)


@gin.configurable
class DR3Term(Hyperparameters):
    """Keeps the torso's features of two successive states apart (Kumar et al., 2022)."""

    coefficient: NonNegative = 0.1  # The term's weight beside the agent's loss.

    def __call__(self, agent: Any, batch: Batch) -> tf.Tensor:
        now, later = (
            tf.cast(agent.model.torso(observation, training=False), tf.float32)
            for observation in (batch.observation, batch.next_observation)
        )
        # Replay keeps no observation after a termination.
        losses = tf.where(batch.discount > 0, coadaptation(now, later), 0.0)
        agent.report({"dr3_loss": tf.reduce_mean(losses)})
        return self.coefficient * losses
