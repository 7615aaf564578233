"""Starts a new run from another run's networks."""

from pathlib import Path

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.compute.backend import keras
from dopa_ext.core.errors import ConfigError, ReportedError
from dopa_ext.envs.batched import Environments
from dopa_ext.envs.spaces import Adapters
from dopa_ext.networks.target import TargetNetwork
from dopa_ext.networks.weights import Variables
from dopa_ext.runs.checkpoints import Checkpoints


def warm_start(agent: Player, env: Environments, source: Path) -> None:
    """Every network but the targets, which begin as copies. Nothing else carries over."""
    try:
        policy, saved = Checkpoints(source).load_networks()
        if policy["steps"] == 0:
            raise ConfigError("It has not trained yet. Let it train for longer.")
        Adapters.from_description(policy["spaces"]).check_same(env.adapters)
        targets = _targets(agent)
        copies = {id(weight.value) for target in targets for weight in target.network.weights}
        others = {
            name: part
            for name, part in agent.parts.items()
            if isinstance(part, Variables) and _is_network(agent, name)
            if not copies.issuperset(map(id, part.variables.values()))
        }
        for part, state in [(agent.weights, policy["weights"])] + [
            (part, saved.get(name, {})) for name, part in others.items()
        ]:
            if misfit := part.misfit(state):
                raise ConfigError(
                    f"Its networks do not fit this run's: {misfit}. Bind the agent and the "
                    "networks that its operative_config.gin has."
                )
            part.set_state(state)
    except ReportedError as error:
        raise ConfigError(f"Runner.init_from cannot start from {source}. {error.message}") from None
    for target in targets:
        target.copy()
    if statistics := policy.get("statistics"):
        env.adopt_statistics(statistics)


def _targets(agent: Player) -> list[TargetNetwork]:
    held = [
        x for value in vars(agent).values() for x in (value if type(value) is list else [value])
    ]
    return [each for each in held if isinstance(each, TargetNetwork)]


def _is_network(agent: Player, part_name: str) -> bool:
    attribute = getattr(agent, part_name.removesuffix("_attribute"), None)
    return isinstance(attribute, keras.Layer) or part_name.endswith("_weights")
