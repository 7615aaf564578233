"""Dopamine's agents in our names. Every default that matters is stated, since some differ."""

from typing import Any, Literal

from dopa_ext.compat import control, labs, networks, offline, optimizers, recyclers
from dopa_ext.compat.dialects import ATARI_100K, FULL_RAINBOW, Dialect
from dopa_ext.compat.source import Source, named
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.hyperparameters import NonNegative

_SHARED = {
    "stack_size": 4,
    "gamma": 0.99,
    "update_horizon": 1,
    "min_replay_history": 20_000,
    "update_period": 4,
    "target_update_period": 8_000,
    "epsilon_eval": 0.001,
    "epsilon_decay_period": 250_000,
    "epsilon_train": 0.01,
}
_QUANTILE_SHARED = {
    "min_replay_history": 50_000,
    "target_update_period": 10_000,
    "epsilon_eval": 0.05,
    "epsilon_decay_period": 1_000_000,
    "epsilon_train": 0.1,
}
_C51 = {"num_atoms": 51, "vmax": 10.0, "vmin": None, "replay_scheme": "prioritized"}
_FULL = {**_C51, "noisy": True, "dueling": True, "double_dqn": True, "distributional": True}
_QUANTILE = {"num_atoms": 200, "kappa": 1.0, "replay_scheme": "prioritized"}
_FQF = {"kappa": 1.0, "quantile_embedding_dim": 64, "double_dqn": False}
_SAMPLE_COUNTS = ("num_tau_samples", "num_tau_prime_samples", "num_quantile_samples")
_IQN = {**_FQF, **dict.fromkeys(_SAMPLE_COUNTS, 32)}
_PPO = {"gamma": 0.99, "num_epochs": 10, "entropy_coefficient": 0.0}
_PPO_RENAMED = {
    "update_period": ("rollout_steps", 2048),
    "batch_size": ("minibatch_size", 64),
    "lambda_": ("gae_lambda", 0.95),
    "epsilon": ("clip_epsilon", 0.2),
    "clip_critic_loss": ("clip_value_loss", True),
    "max_gradient_norm": ("max_grad_norm", 0.5),
}
# These parameters have the same name here. Each is listed with Dopamine's default.
_OWN: dict[str, dict[str, Any]] = {
    "RainbowAgent": _C51,
    "ImplicitQuantileAgent": _IQN,
    "FQFAgent": _FQF,
    "JaxDQNAgent": {"loss_type": "mse"},
    "JaxRainbowAgent": _C51,
    "JaxQuantileAgent": _QUANTILE,
    "JaxImplicitQuantileAgent": _IQN,
    FULL_RAINBOW: _FULL,
    "PPOAgent": _PPO,
}


def translate(source: Source, dialect: Dialect) -> None:
    target = dialect.target
    if dialect.name in ("dqn", "recycled dqn"):
        source.put(f"{target}.loss_type", "huber")
        source.drop(source.take("JaxDQNAgent", "loss_type") if dialect.jax else None)
    elif owner := next((name for name in dialect.classes if name in _OWN), None):
        for name, default in _OWN[owner].items():
            source.carry(owner, name, f"{target}.{name}", default)
    source.carry(dialect.reader("seed"), "seed", "Runner.seed", None)
    optimizers.translate(source, dialect.shared, target, dialect.jax)
    if dialect.agent == "sac":
        control.sac(source)
        return
    if dialect.continuous:
        control.ppo_network(source)
    elif dialect.recycled:
        recyclers.translate(source, dialect)
    else:
        networks.translate(source, dialect.reader("network"), dialect.network, target)
    if dialect.agent == "ppo":
        _ppo(source, dialect)
        return
    _replay(source, dialect)
    if dialect.agent in ("iqn", "fqf"):  # These always sample uniformly, and have no atoms.
        for name in _C51:
            source.drop(source.take(dialect.shared, name))
    if dialect.agent == "fqf":
        _fqf(source)
    if FULL_RAINBOW in dialect.classes:
        _full_rainbow(source, dialect)
    labs.translate(source, dialect)
    offline.translate(source, dialect)


def _replay(source: Source, dialect: Dialect) -> None:
    shared, target = dialect.shared, dialect.target
    defaults = {**_SHARED, **(_QUANTILE_SHARED if dialect.agent == "quantile" else {})}
    values = {n: source.carry(shared, n, f"{target}.{n}", d) for n, d in defaults.items()}
    owner = dialect.reader("epsilon_fn")
    schedule = named(source.value(owner, "epsilon_fn", "linearly_decaying_epsilon"))
    if schedule in ("identity_epsilon", "zero_epsilon"):
        epsilon = values["epsilon_train"] if schedule == "identity_epsilon" else 0.0
        source.put(f"{target}.epsilon_start", epsilon)
        source.put(f"{target}.epsilon_train", epsilon, source.take(shared, "epsilon_train"))
    elif schedule != "linearly_decaying_epsilon":
        message = f"dopa_ext lacks the epsilon_fn {schedule}. Use @linearly_decaying_epsilon."
        raise source.error(owner, "epsilon_fn", message)

    # The older names come first, so that ReplayBuffer, which passes through, beats them.
    buffers = dialect.buffers[1:] if dialect.jax else dialect.buffers
    for theirs, ours in [("replay_capacity", "max_capacity"), ("batch_size", "batch_size")]:
        if found := source.take(buffers, theirs):
            if dialect.jax and source.bound("ReplayBuffer", ours):
                source.drop(found)
            else:
                source.put(f"ReplayBuffer.{ours}", found.value, found)
    sampler = "PrioritizedSamplingDistribution"
    source.take(sampler, "max_capacity")
    exponent = "Priorities.exponent"
    source.carry(sampler, "priority_exponent", exponent, 1, NonNegative, lambda x: x / 2)


def _full_rainbow(source: Source, dialect: Dialect) -> None:
    own, loss = FULL_RAINBOW, f"{dialect.target}.loss_type"
    source.carry(own, "num_updates_per_train_step", f"{dialect.target}.updates_per_period", 1)
    of_loss = ATARI_100K if ATARI_100K in dialect.classes else own
    source.carry(of_loss, "mse_loss", loss, False, bool, lambda mse: "mse" if mse else "huber")
    if not source.value(own, "distributional", True) and source.value(own, "num_atoms", 51) != 1:
        message = "without `distributional`, Dopamine sums num_atoms outputs. Bind num_atoms = 1."
        raise source.error(own, "distributional", message)


def _fqf(source: Source) -> None:
    own = "FQFAgent"
    runtype = source.value(own, "runtype", "", str)
    if runtype == "RUNTYPE":
        source.refuse_placeholder(source.bound(own, "runtype")[-1])
    if "ws" not in runtype:
        message = (
            f"runtype = '{runtype}' asks for action values that ignore the fractions' widths, "
            "which dopa_ext lacks. Add 'ws' to it, as in the paper."
        )
        raise source.error(own, "runtype", message)
    counts = [source.value(own, name, 32) for name in _SAMPLE_COUNTS]
    if counts != counts[:1] * 3:
        message = f"FQF has one set of fractions. Give {', '.join(_SAMPLE_COUNTS)} one value."
        raise source.error(own, "num_tau_samples", message)
    source.put(f"{own}.num_fractions", counts[0], source.take(own, "num_tau_samples"))
    source.put(f"{own}.fraction_loss", "sqloss" if "sqloss" in runtype else "direct")
    source.put(f"{own}.target_fractions", "target")
    source.put(f"{own}.target_weighting", "uniform")
    source.put(f"{own}.proposal_initializer", "variance_scaling")
    source.put(f"{own}.proposal_gain", 1.0)
    for theirs, ours, default, factor in [
        ("fqf_factor", "fraction_learning_rate", 1e-6, 5e-5),
        ("fqf_ent", "entropy_coefficient", 1e-3, 1e-3),
    ]:
        given = source.value(own, theirs, default)
        try:
            source.put(f"{own}.{ours}", factor * float(given), source.take(own, theirs))
        except (TypeError, ValueError):
            raise source.error(own, theirs, f"{theirs} = {given!r} is no number.") from None
    rule: Literal["Adam", "RMSProp"] = "Adam" if "adam" in runtype else "RMSProp"
    source.put(f"{own}.fraction_optimizer", Reference(f"fractions/{rule}"))
    for name, value in optimizers.tf_defaults(rule).items():
        if name != "learning_rate":
            source.put(f"fractions/{rule}.{name}", value)


def _ppo(source: Source, dialect: Dialect) -> None:
    own = "PPOAgent"
    source.carry(own, "stack_size", f"{own}.stack_size", 1 if dialect.continuous else 4)
    for theirs, (ours, default) in _PPO_RENAMED.items():
        source.carry(own, theirs, f"{own}.{ours}", default)
    halved = f"{own}.value_coefficient"  # Dopamine's value loss has a factor 1/2.
    source.carry(own, "vf_coefficient", halved, 0.5, NonNegative, lambda x: x / 2)
    source.require(own, "update_horizon", 1, "n-step PPO")
    for name in ("max_capacity", "batch_size"):  # In Dopamine, these size the rollout's buffer.
        source.drop(source.take("ReplayBuffer", name))
