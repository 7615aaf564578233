"""Reinforcement-learning baselines in the style of Dopamine.

The names in `__all__` are the public interface (docs/python.md). All else is private.
"""

import importlib
from typing import Any

# Loaded on first use, so that `--help` and reports need no TensorFlow.
_HOMES = {
    "Agent": "agents.bases.base",
    "DQNAgent": "agents.dqn",
    "create_agent": "agents.registry",
    "register_agent": "agents.registry",
    "dopamine_agent": "compat.agent_adapter",
    "ConfigError": "core.errors",
    "RunError": "core.errors",
    "load_gin_configs": "gin_configs",
    "Hook": "experiment.hooks",
    "load_policy": "policies.policy",
    "Runner": "experiment.runner",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dopa_ext' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dopa_ext.{_HOMES[name]}"), name)
