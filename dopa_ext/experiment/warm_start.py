"""Starts a new run from another run's networks."""

from pathlib import Path

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.compute.backend import keras
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.configuration.syntax import config_values
from dopa_ext.core.errors import ConfigError, ReportedError
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.persistent import observation_statistics
from dopa_ext.envs.spaces import Adapters
from dopa_ext.networks.layers import parts_of
from dopa_ext.networks.target import TargetNetwork
from dopa_ext.networks.weights import Variables
from dopa_ext.runs.checkpoints import Checkpoints

# These decide what a network computes, but not its weights' shapes.
_SHAPE_PRESERVING = {
    "activation",
    "convolutions",
    "padding",
    "min_vals",
    "max_vals",
    "vmin",
    "vmax",
}


def warm_start(agent: Player, env: Environments, source: Path) -> str:
    """Loads the networks of the run in `source`, and gives the text of that run's configuration.

    Target networks are not loaded. They begin as copies of the loaded ones.
    """
    try:
        policy, saved = Checkpoints(source).load_networks()
        if policy["steps"] == 0:
            raise ConfigError("It has not trained yet. Let it train for longer.")
        Adapters.from_description(policy["spaces"]).check_same(env.adapters)
        statistics = policy["statistics"]
        if (
            observation_statistics(statistics).keys()
            != observation_statistics(env.persistent.statistics()).keys()
        ):
            raise ConfigError(
                "Only one of the two runs has NormalizeObservation, so the networks would get "
                "other inputs. Bind the Runner.wrappers that its operative_config.gin has."
            )
        targets = parts_of(vars(agent), TargetNetwork)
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
            if mismatch := part.mismatch(state):
                raise ConfigError(
                    f"Its networks do not fit this run's: {mismatch}. Bind the agent and the "
                    "networks that its operative_config.gin has."
                )
            part.set_state(state)
    except ReportedError as error:
        raise ConfigError(f"Runner.init_from cannot start from {source}. {error.message}") from None
    for target in targets:
        target.copy()
    if statistics:
        env.adopt_statistics(statistics)
    return policy["config"]


def check_same_meaning(config: OperativeConfig, source: str) -> None:
    """Refuses bindings under which the loaded weights fit, but would compute something else."""
    for key, line in config.changes_since(config_values(source)).items():
        if key.rpartition(".")[2] in _SHAPE_PRESERVING:
            raise ConfigError(
                f"The networks of Runner.init_from were trained otherwise, and would compute "
                f"something else here. {line}. Bind the value that they were trained with."
            )


def _is_network(agent: Player, part_name: str) -> bool:
    attribute = getattr(agent, part_name.removesuffix("_attribute"), None)
    return isinstance(attribute, keras.Layer) or part_name.endswith("_weights")
