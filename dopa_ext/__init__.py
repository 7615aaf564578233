"""Reinforcement-learning baselines in the style of Dopamine.

The names in `__all__` are the public interface (docs/reference/python.md). All else is private.
"""

import importlib
from typing import Any

# Loaded on first use, so that `--help` and reports need no TensorFlow.
_HOMES = {
    "Agent": "agents.bases.base",
    "ReplayAgent": "agents.bases.replay_agent",
    "ValueAgent": "agents.bases.value_agent",
    "ActorCriticAgent": "agents.bases.actor_critic",
    "DeterministicPolicyAgent": "agents.bases.actor_critic",
    "StochasticPolicyAgent": "agents.bases.stochastic_policy",
    "OfflineAgent": "agents.bases.offline",
    "OnPolicyAgent": "agents.bases.on_policy",
    "PolicyGradientAgent": "agents.bases.policy_gradient",
    "A2CAgent": "agents.a2c",
    "ACKTRAgent": "agents.acktr",
    "BCAgent": "agents.bc",
    "CQLAgent": "agents.cql",
    "CrossQAgent": "agents.crossq",
    "DDPGAgent": "agents.ddpg",
    "DQNAgent": "agents.dqn",
    "FQFAgent": "agents.fqf",
    "ImplicitQuantileAgent": "agents.iqn",
    "IQLAgent": "agents.iql",
    "PPOAgent": "agents.ppo",
    "PQNAgent": "agents.pqn",
    "QuantileAgent": "agents.quantile",
    "RainbowAgent": "agents.rainbow",
    "RecurrentDQNAgent": "agents.drqn",
    "RecycledDQNAgent": "agents.redo",
    "SACAgent": "agents.sac",
    "SPRAgent": "agents.spr",
    "TD3Agent": "agents.td3",
    "TD3BCAgent": "agents.td3_bc",
    "TQCAgent": "agents.tqc",
    "NeuronRecycler": "optim.recycling",
    "Sampler": "replay.samplers",
    "create_agent": "agents.registry",
    "register_agent": "agents.registry",
    "dopamine_agent": "compat.agent_adapter",
    "ConfigError": "core.errors",
    "RunError": "core.errors",
    "load_gin_configs": "gin_configs",
    "read_metrics": "analysis.runs",
    "Hook": "experiment.hooks",
    "load_environment": "policies.environment",
    "load_policy": "policies.policy",
    "Runner": "experiment.runner",
    "check_agent": "probes.checking",
}
_MODULES = ("losses", "random")
__all__ = sorted([*_HOMES, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"dopa_ext.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'dopa_ext' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dopa_ext.{_HOMES[name]}"), name)
