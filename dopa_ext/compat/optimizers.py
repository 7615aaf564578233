"""Dopamine's optimizers in our names, with the arithmetic of TF1 or of Optax."""

from typing import Any, Literal

from dopa_ext.compat.source import Source, named
from dopa_ext.configuration.statements import Reference

_TF1_ARITHMETIC: dict[str, dict[str, Any]] = {
    "Adam": {"epsilon_hat": True},
    "RMSProp": {"initial_square": 1.0},
    "SGD": {},
}
# Each of TF1's classes maps to our rule and TF1's defaults.
_TF1: dict[str, tuple[str, dict[str, Any]]] = {
    "AdamOptimizer": (
        "Adam",
        {"learning_rate": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    ),
    "RMSPropOptimizer": (
        "RMSProp",
        {"learning_rate": None, "decay": 0.9, "momentum": 0, "epsilon": 1e-10, "centered": False},
    ),
    "GradientDescentOptimizer": ("SGD", {"learning_rate": None}),
}
# For each rule, the arguments of `create_optimizer` that it reads map to our name and Dopamine's
# default.
_OPTAX: dict[str, dict[str, tuple[str, Any]]] = {
    "Adam": {"beta1": ("beta1", 0.9), "beta2": ("beta2", 0.999), "eps": ("epsilon", 1.5e-4)},
    "RMSProp": {
        "beta2": ("decay", 0.999),
        "eps": ("epsilon", 1.5e-4),
        "centered": ("centered", False),
    },
    "SGD": {},
}


def tf_defaults(rule: Literal["Adam", "RMSProp"]) -> dict[str, Any]:
    """Gives the defaults of Dopamine's TF agents, for DQN's RMSProp or Rainbow's Adam."""
    own: dict[str, dict[str, Any]] = {
        "Adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 3.125e-4},
        "RMSProp": {"decay": 0.95, "momentum": 0.0, "epsilon": 1e-5, "centered": True},
    }
    return {"learning_rate": 2.5e-4, **own[rule], **_TF1_ARITHMETIC[rule]}


def translate(source: Source, owner: str, target: str, jax: bool) -> None:
    chosen = source.take(owner, "optimizer")
    if chosen and named(chosen.value) in _OPTAX:  # The binding already names our optimizer.
        rule = chosen.value.name
    else:
        rule = _optax(source, owner) if jax else _tf1(source, owner)
    source.put(f"{target}.optimizer", Reference(rule), chosen)


def _tf1(source: Source, owner: str) -> str:
    theirs = named(source.value(owner, "optimizer", None))
    if theirs is None:
        own: Literal["Adam", "RMSProp"] = "RMSProp" if owner == "DQNAgent" else "Adam"
        for name, value in tf_defaults(own).items():
            source.put(f"{own}.{name}", value)
        return own
    if not isinstance(theirs, str) or theirs not in _TF1:
        known = ", ".join(f"@tf.train.{name}()" for name in _TF1)
        raise source.error(owner, "optimizer", f"dopa_ext lacks {theirs}. It has {known}.")
    rule, defaults = _TF1[theirs]
    for name, default in defaults.items():
        source.carry(theirs, name, f"{rule}.{name}", default)
    for name, value in _TF1_ARITHMETIC[rule].items():
        source.put(f"{rule}.{name}", value)
    return rule


def _optax(source: Source, owner: str) -> str:
    theirs = source.value(owner, "optimizer", "adam", Literal["adam", "rmsprop", "sgd"])
    rule, creator = next(name for name in _OPTAX if name.lower() == theirs), "create_optimizer"
    source.carry(creator, "learning_rate", f"{rule}.learning_rate", 6.25e-5)
    for name, (ours, default) in _OPTAX[rule].items():
        source.carry(creator, name, f"{rule}.{ours}", default)
    idle = {name for names in _OPTAX.values() for name in names} - set(_OPTAX[rule])
    if source.value(creator, "anneal_learning_rate", False, bool):
        source.carry(creator, "anneal_steps", f"{rule}.decay_steps", 1_000_000)
        source.put(f"{rule}.decay_unit", "updates")
    else:
        idle.add("anneal_steps")
    for name in sorted(idle):
        source.drop(source.take(creator, name))
    return rule
