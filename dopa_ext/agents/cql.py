"""CQL for discrete actions: Kumar et al. (2020), "Conservative Q-learning for offline RL"."""

from dopa_ext.agents.bases.offline import OfflineAgent
from dopa_ext.agents.bases.offline_terms import conservative_term
from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.hyperparameters import NonNegative
from dopa_ext.core.schedules import Scheduled
from dopa_ext.replay.buffer import Batch


@register_agent("cql")
class CQLAgent(OfflineAgent, DQNAgent):
    """CQL is double DQN that pushes down the values of actions that the data does not take.

    A subclass may override `added_loss`, and every method that a subclass of `DQNAgent` may.
    """

    double_dqn = True
    loss_type = "huber"
    alpha: Scheduled[NonNegative] = 1.0  # Weighs the conservative term.

    def added_loss(self, batch: Batch) -> tf.Tensor:
        """Gives the first term of Kumar et al. (2020), eq. 4, as [batch]. `loss` is the second."""
        return super().added_loss(batch) + self.alpha * conservative_term(self, batch)
