"""Joins the adapters of observations and actions, and describes them for a saved policy."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.specs import EnvSpec
from dopa_ext.core.state import State
from dopa_ext.envs.actions import adapt_actions
from dopa_ext.envs.observations import ObservationAdapter
from dopa_ext.envs.reading import Reading, has_mask


class Adapters:
    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        mask_in_info: bool,
        reading: Reading,
    ) -> None:
        """The ignored parts must already be gone from `observation_space`."""
        self.reading = reading
        self.actions = adapt_actions(action_space)
        masked = mask_in_info or has_mask(observation_space)
        if masked and not isinstance(action_space, spaces.Discrete):
            raise ConfigError(
                f"The environment gives an action_mask for the action space {action_space}, but "
                "masks need a Discrete space. Wrap it to take a joint action, or drop the mask."
            )
        mask_size = self.actions.spec.count if masked else 0
        self.observations = ObservationAdapter(observation_space, mask_size, reading)
        reading.refuse_idle(observation_space)
        self.spec = EnvSpec(self.observations.parts, self.actions.spec)

    def check_same(self, other: "Adapters") -> None:
        """Refuses an environment that a policy trained on these spaces cannot act in."""
        sizes = [(s.observation, s.action.sizes, s.action.part) for s in (self.spec, other.spec)]
        if sizes[0] != sizes[1]:
            raise ConfigError(
                f"The saved policy observes {self.observations.space} and acts in "
                f"{self.actions.space}, but this environment has {other.observations.space} and "
                f"{other.actions.space}. Bind an environment with the saved spaces, read as before."
            )

    def explain(self) -> list[str]:
        """Says in sentences how each part is read."""
        lines = [leaf.explain() for leaf in self.observations.leaves]
        lines += [f"The part '{name}' is left out." for name in self.reading.ignored_parts]
        if self.observations.mask_size:
            place = "observation" if self.observations.mask_in_observation else "info"
            lines.append(f"The legal actions are read from {place}['action_mask'].")
        return lines

    def describe(self) -> State:
        return {
            "observation": _describe(self.observations.space),
            "action": _describe(self.actions.space),
            "masked": bool(self.observations.mask_size),
            "reading": self.reading._asdict(),
        }

    @staticmethod
    def from_description(state: State) -> "Adapters":
        observed, acted_in = _rebuild(state["observation"]), _rebuild(state["action"])
        return Adapters(observed, acted_in, state["masked"], Reading(**state["reading"]))


def _describe(space: Any) -> State:
    if isinstance(space, spaces.Dict):
        children = [_describe(child) for child in space.spaces.values()]
        return {"kind": "Dict", "keys": list(space.spaces), "children": children}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "children": [_describe(child) for child in space.spaces]}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": np.array(space.start, space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    return {"kind": "MultiBinary", "shape": list(space.shape)}


def _rebuild(state: State) -> gym.Space:
    children = [_rebuild(child) for child in state.get("children", ())]
    match state["kind"]:
        case "Dict":
            return spaces.Dict(list(zip(state["keys"], children, strict=True)))
        case "Tuple":
            return spaces.Tuple(children)
        case "Box":
            low, high = np.asarray(state["low"]), np.asarray(state["high"])
            if low.dtype == bool:  # Box takes no boolean bounds.
                return spaces.Box(0, 1, low.shape, low.dtype.type)
            return spaces.Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            start = np.asarray(state["start"])
            return spaces.Discrete(state["n"], start=int(start), dtype=start.dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], state["nvec"].dtype, start=state["start"])
    return spaces.MultiBinary(state["shape"])
