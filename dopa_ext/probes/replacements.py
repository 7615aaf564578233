"""The settings that belong to a task, and the values that they take in a probe."""

from typing import Any

import dopa_ext
from dopa_ext.agents.bases.protocol import Player
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.networks.architectures import Architecture
from dopa_ext.optim.recycling import Recycler
from dopa_ext.probes.catalogue import Probe

NETWORKS = ("network", "value_network", "critic_network")
_NUM_ENVS = 16
_WARM_UP = 512
_UPDATE_PERIOD = 8
_REPLAY_UPDATES = 240
_ROLLOUT_STEPS = 64
_ROLLOUTS = 80
_STEPS_OF_OTHER_AGENTS = 5_000


def replacements(agent: Player, probe: Probe, times: int) -> dict[str, Any]:
    """Gives bindings by key. `times` multiplies the steps, and its root divides the rates."""
    length = times * probe.length
    steps = updates = round(length * _STEPS_OF_OTHER_AGENTS)
    if not is_configurable(agent):
        return {"Runner.training_steps": steps}
    num_envs, rate = _NUM_ENVS, 0.01 / times**0.5
    if isinstance(agent, dopa_ext.ReplayAgent):
        updates = round(length * _REPLAY_UPDATES)
        steps = round(length * _WARM_UP) + updates * _UPDATE_PERIOD
    elif isinstance(agent, dopa_ext.OnPolicyAgent):
        updates = round(length * _ROLLOUTS)
        steps = updates * _ROLLOUT_STEPS
    else:
        num_envs = 1
    own = _of_the_agent(agent, length, steps)
    own |= {name: value for name, value in probe.settings.items() if name in values_of(agent)}
    return {
        **{f"{gin_name(type(agent))}.{name}": value for name, value in own.items()},
        **_of_the_recycler(getattr(agent, "recycler", None), updates),
        "Runner.training_steps": steps,
        "Runner.num_envs": num_envs,
        "MLP.hidden_sizes": (32, 32),
        "RecurrentCore.size": 16,
        "ReplayBuffer.max_capacity": steps,
        "ReplayBuffer.batch_size": 64,
        "BatchRenorm.momentum": 0.9,
        "Adam.learning_rate": rate,
        "Adam.beta2": 0.99,
        "Adam.decay_steps": "run",
        "actor/Adam.learning_rate": rate / 2,  # The critic must lead.
        "temperature/Adam.learning_rate": rate * 2,
        "KFAC.learning_rate": 0.25,
        "KFAC.kl_clip": 0.01,
        "KFAC.momentum": 0.5,
        "KFAC.eigen_period": 5,
        "KFAC.decay_steps": "run",
    }


def _of_the_agent(agent: Any, length: float, steps: int) -> dict[str, Any]:
    exploration = {
        "epsilon_start": 1.0,
        "epsilon_train": 0.2,
        "epsilon_decay_period": steps // 2,
        "epsilon_eval": 0.0,
    }
    epochs = {"num_epochs": 2, "minibatch_size": _ROLLOUT_STEPS}
    copies_targets = getattr(agent, "target_update_period", None) is not None
    by_class: dict[type, dict[str, Any]] = {
        dopa_ext.Agent: {"gamma": 0.9, "stack_size": 1},
        dopa_ext.ReplayAgent: {
            "update_horizon": 1,
            "min_replay_history": round(length * _WARM_UP),
            "update_period": _UPDATE_PERIOD,
            "updates_per_period": 1,
        },
        dopa_ext.ValueAgent: {
            **exploration,
            "epsilon_with_noise": True,
            "target_update_period": 10 * _UPDATE_PERIOD,
            "target_update_unit": "steps",
        },
        dopa_ext.RainbowAgent: {"num_atoms": 51, "vmin": -4.0, "vmax": 4.0},
        dopa_ext.QuantileAgent: {"num_atoms": 15},
        dopa_ext.ImplicitQuantileAgent: {
            "num_tau_samples": 8,
            "num_tau_prime_samples": 6,
            "num_quantile_samples": 15,
            "quantile_embedding_dim": 8,
        },
        dopa_ext.FQFAgent: {"num_fractions": 9, "quantile_embedding_dim": 4},
        dopa_ext.SPRAgent: {"jumps": 2},
        dopa_ext.RecurrentDQNAgent: {"sequence_length": 3, "burn_in": 1},
        dopa_ext.ActorCriticAgent: {"tau": 0.25},
        dopa_ext.DeterministicPolicyAgent: {"exploration_noise": 0.4},
        dopa_ext.StochasticPolicyAgent: {
            "temperature": 0.02,  # This leaves the values nearly those of the rewards alone.
            "target_entropy": None,
            "reward_scale_factor": 1.0,
            "sample_in_evaluation": False,
        },
        dopa_ext.SACAgent: {"target_update_period": 10} if copies_targets else {},
        dopa_ext.TQCAgent: {"num_atoms": 15, "dropped_atoms": 0},
        dopa_ext.OnPolicyAgent: {"rollout_steps": _ROLLOUT_STEPS},
        dopa_ext.PolicyGradientAgent: {
            "entropy_coefficient": 0.01,
            "entropy_decay_steps": None,
            "normalize_rewards": False,
            "initial_std": 0.4,
            "sample_in_evaluation": False,
        },
        dopa_ext.PPOAgent: epochs,
        dopa_ext.PQNAgent: {**epochs, **exploration},
        dopa_ext.ACKTRAgent: {"value_updates": 2},
    }
    own = {k: v for cls in by_class if isinstance(agent, cls) for k, v in by_class[cls].items()}
    if not isinstance(agent, dopa_ext.ACKTRAgent):
        own["optimizer"] = Reference("Adam")
    shipped = [name for name in NETWORKS if is_a(getattr(agent, name, None), Architecture)]
    return own | dict.fromkeys(shipped, Reference("MLP"))


def _of_the_recycler(recycler: Any, updates: int) -> dict[str, Any]:
    """It recycles twice, early enough for the agent to recover."""
    if not (is_a(recycler, Recycler) and gin_state.configurable_of(recycler)):
        return {}
    periods = {"reset_period": updates // 6, "reset_start_step": 0, "reset_end_step": updates // 2}
    return {f"{gin_name(recycler)}.{name}": value for name, value in periods.items()}


def is_configurable(agent: Player) -> bool:
    """An adapted Dopamine agent is not: it keeps its settings to itself."""
    return isinstance(agent, dopa_ext.Agent) and bool(gin_state.configurable_of(type(agent)))


def is_a(target: Any, base: type) -> bool:
    return isinstance(target, type) and issubclass(target, base)


def gin_name(target: Any) -> str:
    configurable = gin_state.configurable_of(target)
    return configurable.name if configurable else target.__name__
