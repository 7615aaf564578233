"""Dopamine's agents in our names. Every default that matters is stated, since some differ."""

from typing import Any, Literal, NamedTuple

from dopa_ext.compat import control, networks, optimizers, recyclers
from dopa_ext.compat.source import Source, named
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.errors import suggest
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
_JAX_BUFFERS = ("ReplayBuffer", "OutOfGraphReplayBuffer", "OutOfGraphPrioritizedReplayBuffer")
_TF_BUFFERS = ("WrappedReplayBuffer", "WrappedPrioritizedReplayBuffer")


class Dialect(NamedTuple):
    name: str  # Dopamine's.
    agent: str  # Ours.
    target: str  # Our class.
    own: str  # Dopamine's class.
    shared: str  # The one class under whose name Dopamine reads the shared parameters.
    network: str
    parameters: dict[str, Any]  # Those of `own` that have the same name here, with defaults.

    @property
    def continuous(self) -> bool:
        return self.name.startswith("continuous")

    @property
    def jax(self) -> bool:
        return self.shared not in ("DQNAgent", "RainbowAgent")

    @property
    def owners(self) -> list[str]:
        """Of OWNERS, those that this agent reads."""
        buffers = _JAX_BUFFERS if self.jax else [_TF_BUFFERS[self.shared != "DQNAgent"]]
        return list(dict.fromkeys([self.own, self.shared, *buffers]))

    def only_on_own_class(self, owner: str) -> tuple[str, ...]:
        if owner != self.shared or owner == self.own:
            return ()
        return ("network", "epsilon_fn", "seed") if self.name == "full_rainbow" else ("network",)


def _dialect(name: str, ours: str, theirs: str, network: str, parameters: Any) -> Dialect:
    (agent, target), classes = ours.split(), [f"{word}Agent" for word in theirs.split()]
    own, shared = classes[0], classes[-1]
    return Dialect(name, agent, f"{target}Agent", own, shared, f"{network}Network", parameters)


_DIALECTS = {
    row[0]: _dialect(*row)
    for row in [
        ("dqn", "dqn DQN", "DQN", "NatureDQN", {}),
        ("rainbow", "rainbow Rainbow", "Rainbow", "Rainbow", _C51),
        ("implicit_quantile", "iqn ImplicitQuantile", "ImplicitQuantile Rainbow", "Quantile", _IQN),
        ("fqf", "fqf FQF", "FQF Rainbow", "Quantile", _FQF),
        ("jax_dqn", "dqn DQN", "JaxDQN", "NatureDQN", {"loss_type": "mse"}),
        ("jax_rainbow", "rainbow Rainbow", "JaxRainbow", "Rainbow", _C51),
        ("jax_quantile", "quantile Quantile", "JaxQuantile", "Quantile", _QUANTILE),
        ("jax_implicit_quantile", "iqn ImplicitQuantile", "JaxImplicitQuantile", "Quantile", _IQN),
        ("full_rainbow", "rainbow Rainbow", "JaxFullRainbow JaxDQN", "FullRainbow", _FULL),
        ("ppo", "ppo PPO", "PPO", "PPOActorCritic", _PPO),
    ]
}
_RECYCLED = {
    "dqn": _dialect("recycled dqn", "redo RecycledDQN", "RecycledDQN JaxDQN", "NatureDQN", {}),
    "rainbow": _dialect(
        "recycled rainbow", "rainbow Rainbow", "RecycledRainbow JaxRainbow", "Rainbow", {}
    ),
}
_CONTINUOUS = {
    "sac": _dialect("continuous sac", "sac SAC", "SAC", "ActorCritic", {}),
    "ppo": _dialect("continuous ppo", "ppo PPO", "PPO", "PPOActorCritic", _PPO),
}
_CREATORS = {
    "create_agent": _DIALECTS,
    "create_agent_recycled": _RECYCLED,
    "create_continuous_agent": _CONTINUOUS,
}
# Dopamine ignores a binding on any of these that the running agent does not read.
OWNERS = {owner for each in _CREATORS.values() for d in each.values() for owner in d.owners}


def choose(source: Source) -> Dialect | None:
    source.take("create_agent", "agent_name")  # The other programs' files include plain ones.
    creator = ["create_agent", *(name for name in _CREATORS if source.bound(name, "agent_name"))][
        -1
    ]
    dialects = _CREATORS[creator]
    name = source.value(creator, "agent_name", None, str)
    if name is None:
        for binding in source.untaken():  # It may be meant for a program that we lack.
            if (owner := binding.selector.rpartition(".")[2]).endswith("Agent") and (
                owner not in OWNERS
            ):
                raise binding.place.error(f"dopa_ext lacks Dopamine's {owner}. Use another file.")
        message = f"the files name no agent. Bind create_agent.agent_name: {', '.join(dialects)}."
        raise source.error(creator, "agent_name", message)
    dialect = dialects.get("dqn" if name.startswith("dqn") else name)
    if dialect is None:
        hint = suggest(name, dialects, f"With Dopamine's files it runs: {', '.join(dialects)}.")
        raise source.error(creator, "agent_name", f"dopa_ext lacks the agent '{name}'. {hint}")
    source.put("create_agent.agent_name", dialect.agent, source.take(creator, "agent_name"))
    return dialect


def translate(source: Source, dialect: Dialect) -> None:
    own, target = dialect.own, dialect.target
    for name, default in dialect.parameters.items():
        source.carry(own, name, f"{target}.{name}", default)
    seeded = own if dialect.name == "full_rainbow" else dialect.shared
    source.carry(seeded, "seed", "Runner.seed", None)
    optimizers.translate(source, dialect.shared, target, dialect.jax)
    if dialect.agent == "sac":
        control.sac(source)
        return
    if dialect.continuous:
        control.ppo_network(source)
    elif dialect.name.startswith("recycled"):
        recyclers.translate(source, own, target)
        networks.use(source, dialect.network, target, recyclers.width(source, own))
        for name, default in _C51.items() if dialect.agent == "rainbow" else ():
            source.carry(dialect.shared, name, f"{target}.{name}", default)
    else:
        networks.translate(source, own, dialect.network, target)
    if dialect.agent == "ppo":
        _ppo(source, dialect)
        return
    _replay(source, dialect)
    if dialect.name in ("dqn", "recycled dqn"):
        source.put(f"{target}.loss_type", "huber")
        source.drop(source.take("JaxDQNAgent", "loss_type") if dialect.jax else None)
    if dialect.agent in ("iqn", "fqf"):  # They always sample uniformly, and have no atoms.
        for name in _C51:
            source.drop(source.take(dialect.shared, name))
    if dialect.agent == "fqf":
        _fqf(source)
    if dialect.name == "full_rainbow":
        _full_rainbow(source)


def _replay(source: Source, dialect: Dialect) -> None:
    shared, target = dialect.shared, dialect.target
    defaults = {**_SHARED, **(_QUANTILE_SHARED if dialect.agent == "quantile" else {})}
    values = {n: source.carry(shared, n, f"{target}.{n}", d) for n, d in defaults.items()}
    owner = dialect.own if dialect.name == "full_rainbow" else shared
    schedule = named(source.value(owner, "epsilon_fn", "linearly_decaying_epsilon"))
    if schedule in ("identity_epsilon", "zero_epsilon"):
        epsilon = values["epsilon_train"] if schedule == "identity_epsilon" else 0.0
        source.put(f"{target}.epsilon_start", epsilon)
        source.put(f"{target}.epsilon_train", epsilon, source.take(shared, "epsilon_train"))
    elif schedule != "linearly_decaying_epsilon":
        message = f"dopa_ext lacks the epsilon_fn {schedule}. Use @linearly_decaying_epsilon."
        raise source.error(owner, "epsilon_fn", message)

    # The older names come first, so that ReplayBuffer, which passes through, beats them.
    buffers = _JAX_BUFFERS[1:] if dialect.jax else dialect.owners[-1]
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


def _full_rainbow(source: Source) -> None:
    own = "JaxFullRainbowAgent"
    source.carry(own, "num_updates_per_train_step", "RainbowAgent.updates_per_period", 1)
    loss = "RainbowAgent.loss_type"
    source.carry(own, "mse_loss", loss, False, bool, lambda mse: "mse" if mse else "huber")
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
    for name in ("max_capacity", "batch_size"):  # There they hold the rollout.
        source.drop(source.take("ReplayBuffer", name))
