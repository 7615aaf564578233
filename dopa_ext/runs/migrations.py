"""Brings what an earlier release stored into today's layout. No other module knows of the past.

Each function changes a newly decoded state in place and returns it. A state that is already in
today's layout stays as it is, and the files on disk never change.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dopa_ext.configuration.statements import SAVED_HEADING, Import, shared_name
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.state import State
from dopa_ext.envs.reading import Path, part_name

_NUMBERED_WEIGHT = re.compile(r"^(own_\d+/variable)_\d+\b")
_GAME, _STICKY = "create_atari_environment.game_name", "create_atari_environment.sticky_actions"
_WORKERS = "Runner.num_workers"
_NOTED_FOLDER = re.compile(r"^import (\S+)  # The run found it in (.*?)\r?$", re.MULTILINE)
# Each of these hyperparameters is new, or has a new default. Earlier runs had the value given here,
# unless their configuration states another.
FORMER_VALUES = {
    "ACKTRAgent.normalize_rewards": False,
    "Adam.count_per_weight": False,
    "Adam.weight_decay": 0.0,
    "Agent.entropy_units": "environment",
    "Agent.epsilon_with_noise": False,
    "Agent.fraction_decay": 0.95,
    "Agent.fraction_epsilon": 1e-10,
    "Agent.huber_threshold": 1.0,
    "Agent.initial_std": 1.0,
    "Agent.kl_tolerance": 2.0,
    "Agent.l2_init": 0.0,
    "Agent.munchausen_clip": -1.0,
    "Agent.normalization_clip": 10.0,
    "Agent.offline_terms": (),
    "Agent.policy_gain": 0.01,
    "Agent.policy_in_training_mode": True,
    "Agent.proposal_gain": 0.01,
    "Agent.proposal_initializer": "glorot",
    "Agent.rate_change": 1.5,
    "Agent.recycler": None,
    "Agent.sample_in_evaluation": False,
    "Agent.target_fractions": "online",
    "BatchRenorm.unbiased_start": False,
    "FQFAgent.fraction_learning_rate": 2.5e-9,
    "FQFAgent.kappa": 1.0,
    "FQFAgent.quantile_embedding_dim": 64,
    "FQFAgent.target_weighting": "uniform",
    "FourierBasis.layer_norm": False,
    "ImpalaCNN.layer_norm": False,
    "MLP.layer_norm": False,
    "NatureCNN.layer_norm": False,
    "NeuronRecycler.warm_up": False,
    "NeuronRecycler.weight_scaling": False,
    "NeuronRecyclerScheduled.warm_up": False,
    "NeuronRecyclerScheduled.weight_scaling": False,
    "PQNAgent.epsilon_start": 1.0,
    "Priorities.least_loss": 1e-10,
    "RMSProp.epsilon_outside_root": False,
    "RMSProp.weight_decay": 0.0,
    "ReplayBuffer.augmentation": None,
    "ReplayBuffer.relabelling": None,
    "Runner.dataset": None,
    "Runner.deterministic": True,
    "Runner.eager": False,
    "Runner.evaluation_episodes": None,
    "Runner.evaluation_period": 1,
    "Runner.ignored_parts": (),
    "Runner.image_scale": None,
    "Runner.info_keys": (),
    "Runner.init_from": None,
    "Runner.keep_every": None,
    "Runner.observation_layout": "auto",
    "Runner.tensor_float_32": True,
    "Runner.xla": "auto",
    "SGD.weight_decay": 0.0,
    "SmallCNN.layer_norm": False,
    "SoftMoE.layer_norm": False,
    "create_atari_environment.sticky_actions": True,
    "create_gym_environment.vectorized": False,
}


def comparable(values: dict[str, Any]) -> dict[str, Any]:
    """Leaves out each former default, so that an older run that lacks it compares equal."""

    def is_implied(key: str, value: Any) -> bool:
        names = (key.rpartition("/")[2], shared_name(key))
        return any((name, value) in FORMER_VALUES.items() for name in names)

    if values.get(_STICKY, False) is None:  # Older runs state what the game's name now implies.
        values = {**values, _STICKY: not values[_GAME].endswith("NoFrameskip-v4")}
    if values.get(_WORKERS) == "auto":  # The default was 0, and workers change no result.
        values = {**values, _WORKERS: 0}
    return {key: value for key, value in values.items() if not is_implied(key, value)}


def upgrade_config(config: str) -> str:
    """Names the plain game in a stored run whose id, such as 'Pong-v4', only picked the game."""
    named = re.search(rf"^{_GAME} = '(\w+?)(NoFrameskip|Deterministic)?-v([04])'", config, re.M)
    sticky = re.search(rf"^{_STICKY} = (True|False)", config, re.M)
    if not (config.startswith(SAVED_HEADING) and named and sticky):
        return config
    agrees = named[2] == "NoFrameskip" and (named[3] == "0") == (sticky[1] == "True")
    return config if agrees else config.replace(named[0], f"{_GAME} = '{named[1]}'")


def parse_config(config: str, source: str) -> list[Any]:
    """Parses a gin file. A run that kept no copy of the user's modules noted where they were."""
    folders = dict(_NOTED_FOLDER.findall(config))
    return [
        each._replace(folder=folders.get(each.module)) if isinstance(each, Import) else each
        for each in parse(upgrade_config(config), source)
    ]


def upgrade_policy(policy: State) -> State:
    """Upgrades the content of a checkpoint's policy file, or of a kept policy."""
    policy["config"] = upgrade_config(policy["config"])
    # A run that kept no copy of the user's modules opens without those that are gone.
    policy.setdefault("needs_every_import", "code" in policy)
    policy.setdefault("code", {})
    policy.setdefault("statistics", {})
    policy.setdefault("updates", 0)
    policy["weights"] = _without_weight_numbers(policy["weights"])
    _upgrade_reading(policy["spaces"])
    return policy


def upgrade_state(state: State) -> State:
    """Upgrades the content of a checkpoint's state file."""
    state.setdefault("dataset", None)
    # The names of the event files hold the second of each start, and the seed tells runs apart.
    if "id" not in state:
        env = _upgrade_environments(state["training"]["env"])
        origin = repr((state["events"], env["sources"][0]["seed"]))
        state["id"], state["hooks"] = hashlib.sha256(origin.encode()).hexdigest()[:32], {}
        _upgrade_evaluation(state)
    state["history"].setdefault("segments", [])
    for phase in ("train", "eval"):
        state["history"][phase].setdefault("numbers", {})
    state["agent"] = _without_weight_numbers(state["agent"])
    state["agent"].setdefault("updates", 0)
    for part in state["agent"].values():
        # Only a replay has these three keys.
        if isinstance(part, dict) and {"segments", "tail", "newest"} <= part.keys():
            part.setdefault("gaps", [])
    for rollout in filter(None, (state["training"], state["evaluation"])):
        rollout["env"] = _upgrade_environments(rollout["env"])
        for source in rollout["env"]["sources"]:
            # The numbers in an older state may be ports, which must not come back.
            if "numbers_before_seed" not in source:
                source.update(numbers={}, numbers_before_seed={})
    return state


def _upgrade_evaluation(state: State) -> None:
    """Between two evaluations, a checkpoint held only the environment's persistent state."""
    between = state.pop("between_evaluations", None) or {}
    persistent = state.pop("evaluation_persistent", between.get("lasting", {}))
    state["evaluating"] = bool(state["evaluation"])
    if persistent and not state["evaluating"]:
        source = {"seed": 0, "actions": np.zeros((0, 1)), "position": {}}
        source |= {"before_seed": persistent, "persistent": persistent}
        state["evaluation"] = {"env": {"size": 1, "sources": [source]}}


def _without_weight_numbers(node: Any) -> Any:
    """Early releases kept the number that Keras gives a weight without a name: 'variable_7'."""
    if not isinstance(node, dict):
        return node
    return {
        _NUMBERED_WEIGHT.sub(r"\1", name): _without_weight_numbers(child)
        for name, child in node.items()
    }


def _upgrade_reading(spaces: State) -> None:
    """A run begun in format 1 read any Box of four axes as (stack, height, width, channels).

    Format 1 stored no reading, and early format 2 marked such a run with `fixed_stack_layout`.
    Both become the layout that a user would bind to get the same reading.
    """
    default: State = {"ignored_parts": [], "observation_layout": "auto", "image_scale": None}
    reading = spaces.setdefault("reading", {**default, "fixed_stack_layout": True})
    if not reading.pop("fixed_stack_layout", False):
        return
    bound = reading["observation_layout"]
    if bound == "auto" or isinstance(bound, dict):
        stacks = {
            part_name(path): "channels_last" if min(shape[1:3]) >= 3 else "features"
            for path, shape in _boxes(spaces["observation"], ())
            if len(shape) == 4
        }
        chosen = {} if bound == "auto" else {k: v for k, v in bound.items() if v != "auto"}
        reading["observation_layout"] = (stacks | chosen) if stacks else bound


def _boxes(space: State, path: Path) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Yields the path and the shape of each Box in a stored space."""
    if space["kind"] == "Box":
        yield path, space["low"].shape
    for index, child in enumerate(space.get("children", ())):
        yield from _boxes(child, (*path, space["keys"][index] if "keys" in space else index))


def _upgrade_environments(state: State) -> State:
    """Plain environments were listed under 'envs', and a VectorEnv had a layout of its own."""
    if "sources" in state:
        return state
    if "envs" in state:
        return {"size": len(state["envs"]), "sources": list(map(_upgrade_source, state["envs"]))}
    return {"size": state["size"], "sources": [_upgrade_source(state)]}


def _upgrade_source(state: State) -> State:
    """Format 1 has only the seed, the actions, the observation and the episode."""
    alone = "episode" in state  # The actions of one environment had no axis for environments.
    total, length = map(np.array, state["episode" if alone else "episodes"])
    return {
        "seed": state["seed"],
        "before_seed": state.get("before_seed"),
        "actions": state["actions"][:, None] if alone else state["actions"],
        "position": {**state["observation"], "return": total, "length": length},
        "persistent": state.get("lasting", {}),
    }
