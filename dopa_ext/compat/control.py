"""Dopamine's continuous-control agents, SAC and PPO, in our names."""

import math
from typing import Literal

from dopa_ext.compat.source import Source, named
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.limits import Layers, Width

_SAC = {
    "gamma": 0.99,
    "stack_size": 1,
    "update_horizon": 1,
    "min_replay_history": 20_000,
    "update_period": 1,
    "reward_scale_factor": 1.0,
}


def sac(source: Source) -> None:
    own = "SACAgent"
    for name, default in _SAC.items():
        source.carry(own, name, f"{own}.{name}", default)
    _network(source, own, "ActorCriticNetwork", 256, "glorot")
    entropy, to = "target_entropy", f"{own}.target_entropy"
    source.carry(own, entropy, to, None, convert=lambda value: "-d/2" if value is None else value)
    source.put(f"{own}.entropy_units", "environment")
    source.put(f"{own}.clip_log_std", False)
    source.put(f"{own}.bootstrap_action", "target_mean")
    if source.value(own, "target_update_type", "soft", Literal["soft", "hard"]) == "soft":
        source.carry(own, "target_smoothing_coefficient", f"{own}.tau", 0.005)
        source.drop(source.take(own, "target_update_period"))
    else:
        # Dopamine copies at an update whose step is a multiple of the period.
        every, to = source.value(own, "update_period", 1, int), f"{own}.target_update_period"
        source.carry(own, "target_update_period", to, 1000, int, lambda n: n // math.gcd(n, every))
        source.drop(source.take(own, "target_smoothing_coefficient"))


def ppo_network(source: Source) -> None:
    own = "PPOAgent"
    _network(source, own, "PPOActorCriticNetwork", 64, "orthogonal")
    source.carry(own, "activation", "MLP.activation", "tanh")
    source.put(f"{own}.value_network", Reference("MLP"))
    source.put(f"{own}.policy_gain", 0.1)
    source.put(f"{own}.initial_std", 1.0)


def _network(source: Source, own: str, only: str, width: int, initializer: str) -> None:
    chosen = source.take(own, "network")
    if chosen and chosen.place.source not in source.files and named(chosen.value) != only:
        source.put(f"{own}.network", chosen.value, chosen)
    elif chosen and named(chosen.value) != only:
        message = f"dopa_ext lacks the network {named(chosen.value)}. Bind @{only}."
        raise source.error(own, "network", message)
    else:
        source.put(f"{own}.network", Reference("MLP"), chosen)
    layers = source.value(own, "num_layers", 2, Layers)
    source.carry(own, "hidden_units", "MLP.hidden_sizes", width, Width, lambda n: [n] * layers)
    source.put(f"{own}.initializer", initializer)
