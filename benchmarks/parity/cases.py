"""Each comparison: its reference, our side, and the planted change that must break it."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.parity import differences, kronecker, policy_gradients, value_agents, wasserstein
from benchmarks.parity.inputs import Arrays
from benchmarks.parity.runners import Trial


class Case(NamedTuple):
    reference: str | Callable[[str], Arrays]  # It is a peer's name, or a function of the case's.
    ours: Callable[[Trial], Arrays]
    planted: str | None  # A closed form has no hyperparameter to change.


CASES = {
    "dqn_mse": Case("dopamine", value_agents.plain, "DQNAgent.target_update_period = 28"),
    "dqn_huber": Case("dopamine", value_agents.plain, "DQNAgent.huber_threshold = 1.1"),
    "rainbow": Case("dopamine", value_agents.plain, "Priorities.importance_exponent = 0.4"),
    "full_rainbow": Case("dopamine", value_agents.plain, "RainbowAgent.double_dqn = False"),
    "quantile": Case("dopamine", value_agents.quantile, "QuantileAgent.kappa = 1.1"),
    "iqn": Case("dopamine", value_agents.iqn, "ImplicitQuantileAgent.gamma = 0.98"),
    "fqf_quantiles": Case("dopamine", value_agents.fqf_quantiles, "FQFAgent.max_fraction = 0.85"),
    "fqf_fractions": Case(
        wasserstein.by_quadrature, wasserstein.ours, "FQFAgent.entropy_coefficient = 0.001"
    ),
    "redo": Case("dopamine", value_agents.redo, "NeuronRecycler.dead_neurons_threshold = 0.11"),
    "replay": Case("dopamine", value_agents.replay, "RainbowAgent.update_horizon = 2"),
    **dict.fromkeys(
        ("breakout", "pong", "seaquest"),
        Case("dopamine", value_agents.atari, "create_atari_environment.sticky_actions = False"),
    ),
    "acktr_loss": Case("sb3", policy_gradients.acktr, "ACKTRAgent.gae_lambda = 0.99"),
    "acktr_gaussian_loss": Case(
        "sb3", policy_gradients.gaussian_acktr, "ACKTRAgent.entropy_coefficient = 0.011"
    ),
    "kfac": Case(kronecker.explicit, kronecker.ours, "KFAC.damping = 0.011"),
    "kfac_periodic": Case(kronecker.explicit, kronecker.ours, "KFAC.eigen_period = 5"),
    "kfac_factored": Case(kronecker.explicit, kronecker.ours, "KFAC.kl_clip = 0.0011"),
    "a2c": Case("sb3", policy_gradients.a2c, "RMSProp.epsilon_outside_root = False"),
    "ppo": Case("sb3", policy_gradients.ppo, "PPOAgent.clip_epsilon = 0.21"),
    "dopamine_priorities": Case("dopamine", differences.priorities, None),
    "dopamine_recycling": Case("dopamine", differences.recycling, None),
    "dopamine_episode_end": Case("dopamine", differences.episode_end, None),
}
