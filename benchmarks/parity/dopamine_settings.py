"""The value agents' settings in Dopamine's names, which both Dopamine and our translation read."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.parity.inputs import BATCH, SCORED


class Setting(NamedTuple):
    module: str  # It is under `dopamine.`, and defines the agent.
    agent: str
    owner: str  # This class takes the bindings that all agents have.
    file: str  # It is Dopamine's own gin file, which its package leaves out.
    values: tuple[str, ...]  # These stand in for that file: they are its values that matter here.
    overrides: tuple[str, ...]  # These follow the file.
    dense_layers: tuple[str, ...] = ("dense_0", "output")  # Our names, in Dopamine's order.

    def bindings(self, checkout: Path | None) -> list[str]:
        """With a checkout of Dopamine, they begin with its own file."""
        own = [f"include '{checkout / 'dopamine' / self.file}'"] if checkout else self.values
        sizes = [f"ReplayBuffer.batch_size = {BATCH}", "ReplayBuffer.max_capacity = 1000"]
        return [f"import dopamine.{self.module}", *own, *self.overrides, *sizes]


def _setting(package: str, agent: str, name: str, values: list[str], owner: str = "") -> Setting:
    """A target copy follows every sixth update."""
    owner = owner or agent
    return Setting(
        f"jax.agents.{package}.{package}_agent",
        agent,
        owner,
        f"jax/agents/{package}/configs/{package}.gin",
        (f"create_agent.agent_name = '{name}'", *values),
        (f"{owner}.min_replay_history = 0", f"{owner}.target_update_period = 24"),
    )


def _with(setting: Setting, *overrides: str) -> Setting:
    return setting._replace(overrides=(*setting.overrides, *overrides))


def _with_taus(*counts: int) -> Setting:
    names = ("num_tau_samples", "num_tau_prime_samples", "num_quantile_samples")
    taus = (f"{_IQN}.{name} = {count}" for name, count in zip(names, counts, strict=True))
    values = [f"{_IQN}.update_horizon = 3", *_QUANTILE_ADAM]
    setting = _setting("implicit_quantile", _IQN, "jax_implicit_quantile", values)
    return _with(setting._replace(dense_layers=("embedding", "head", "output")), *taus)


_IQN = "JaxImplicitQuantileAgent"
_QUANTILE_ADAM = ["create_optimizer.learning_rate = 5e-5", "create_optimizer.eps = 3.125e-4"]
_DQN = _setting("dqn", "JaxDQNAgent", "jax_dqn", [])
_FULL = _setting(
    "full_rainbow",
    "JaxFullRainbowAgent",
    "full_rainbow",
    ["JaxDQNAgent.update_horizon = 3"],
    owner="JaxDQNAgent",
)._replace(dense_layers=("dense_0", "output", "state_value"))
_REDO = Setting(
    "labs.redo.recycled_dqn_agents",
    "RecycledDQNAgent",
    "JaxDQNAgent",
    "labs/redo/configs/dqn_dense.gin",
    ("create_agent_recycled.agent_name = 'dqn'", "RecycledDQNAgent.network = 'nature'"),
    _DQN.overrides,
)
SETTINGS = {
    "dqn_mse": _DQN,
    "dqn_huber": _with(_DQN, "JaxDQNAgent.loss_type = 'huber'"),
    "rainbow": _setting(
        "rainbow", "JaxRainbowAgent", "jax_rainbow", ["JaxRainbowAgent.update_horizon = 3"]
    ),
    # At the file's rate the two networks never prefer different actions, which would hide double Q.
    "full_rainbow": _with(
        _FULL, "JaxFullRainbowAgent.noisy = False", "create_optimizer.learning_rate = 1e-3"
    ),
    "quantile": _setting(
        "quantile",
        "JaxQuantileAgent",
        "jax_quantile",
        ["JaxQuantileAgent.update_horizon = 3", *_QUANTILE_ADAM],
    ),
    "iqn": _with_taus(8, 6, 4),  # The three counts differ, so that a count names its draw.
    "fqf_quantiles": _with_taus(8, 8, 8),
    "redo": _with(
        _REDO,
        "RecycledDQNAgent.reset_mode = 'neurons'",
        f"RecycledDQNAgent.batch_size_statistics = {SCORED}",
        "BaseRecycler.reset_period = 5",
        "BaseRecycler.dead_neurons_threshold = 0.1",
    ),
}
