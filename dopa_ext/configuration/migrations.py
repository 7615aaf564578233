"""What keeps the runs and subclasses of every release working beside newer hyperparameters."""

import re
from typing import Any

# Hyperparameters that the first release lacked, each with the value that its runs had.
ADDED_HYPERPARAMETERS = {
    "Adam.count_per_weight": False,
    "Agent.epsilon_with_noise": False,
    "Agent.fraction_decay": 0.95,
    "Agent.fraction_epsilon": 1e-10,
    "Agent.huber_threshold": 1.0,
    "Agent.initial_std": 1.0,
    "Agent.kl_tolerance": 2.0,
    "Agent.munchausen_clip": -1.0,
    "Agent.normalization_clip": 10.0,
    "Agent.offline_terms": (),
    "Agent.policy_gain": 0.01,
    "Agent.proposal_gain": 0.01,
    "Agent.proposal_initializer": "glorot",
    "Agent.rate_change": 1.5,
    "Agent.sample_in_evaluation": False,
    "Agent.target_fractions": "online",
    "NeuronRecycler.weight_scaling": False,
    "PQNAgent.epsilon_start": 1.0,
    "Priorities.least_loss": 1e-10,
    "ReplayBuffer.augmentation": None,
    "ReplayBuffer.relabelling": None,
    "Runner.dataset": None,
    "Runner.deterministic": True,
    "Runner.eager": False,
    "Runner.evaluation_episodes": None,
    "Runner.evaluation_period": 1,
    "Runner.ignored_parts": (),
    "Runner.image_scale": None,
    "Runner.info_keys": (),
    "Runner.init_from": None,
    "Runner.keep_every": None,
    "Runner.observation_layout": "auto",
    "Runner.tensor_float_32": True,
    "Runner.xla": "auto",
    "create_gym_environment.vectorized": False,
}


def comparable(values: dict[str, Any]) -> dict[str, Any]:
    """Without the values that an older run had too, although its configuration lacks them."""

    def is_implied(key: str, value: Any) -> bool:
        names = (key.rpartition("/")[2], re.sub(r"^\w+Agent\.", "Agent.", key))
        return any((name, value) in ADDED_HYPERPARAMETERS.items() for name in names)

    return {key: value for key, value in values.items() if not is_implied(key, value)}
