"""What outlives a reset: a user's own state, and the statistics of Gymnasium's normalisers."""

import collections
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from dopa_ext.core.state import State
from dopa_ext.envs.vector_protocol import OneOfVector

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "Counter": collections.Counter,
    "OrderedDict": collections.OrderedDict,
}
NORMALIZED_OUTSIDE = (
    "NormalizeObservation's statistics are saved, and frozen in evaluation, but load_policy and "
    "export do not apply them. Do so with 'NormalizeObservation/mean' and '/var' of the policy's "
    "weights, or bind normalize_observations = True (A2C, PPO, ACKTR) in the wrapper's place."
)


class LastingState:
    """Of an environment and all its wrappers. Layers are named by class, as 'Curriculum'."""

    def __init__(self, env: gym.Env | gym.vector.VectorEnv) -> None:
        layers = _layers(env)
        self.game_rewards = _tap_game_rewards(list(layers.values()))
        self._normalizers = {
            name: _Normalizer(layer)
            for name, layer in layers.items()
            if isinstance(layer, NormalizeObservation | NormalizeReward)
        }
        self._parts: dict[str, Any] = {
            **self._normalizers,
            **{name: layer for name, layer in layers.items() if _offers_state(layer)},
        }
        self._others = {
            name: layer
            for name, layer in layers.items()
            if name not in self._parts and not type(layer).__module__.startswith("gymnasium.")
        }
        self.unsaved: dict[str, str] = {}  # Why, by layer.

    def get_state(self) -> State:
        """A copy."""
        state = {}
        for name, part in self._parts.items():
            try:
                state[name] = _pack(part.get_state())
            except _Unsavable as error:
                self.unsaved[name] = str(error)
            except NotImplementedError:  # A base class's placeholder.
                continue
        return state

    def set_state(self, state: State) -> None:
        for name in self._parts.keys() & state.keys():
            self._parts[name].set_state(_unpack(state[name]))

    def statistics(self) -> State:
        return {name: _pack(part.get_state()) for name, part in self._normalizers.items()}

    def freeze(self, statistics: State) -> None:
        """Normalises with another environment's `statistics`, and no longer changes them."""
        for name in self._normalizers.keys() & statistics.keys():
            self._normalizers[name].set_state(_unpack(statistics[name]))
            self._normalizers[name].wrapper.update_running_mean = False

    def unsaved_numbers(self) -> dict[str, float]:
        """The number attributes of layers without `get_state`, by which a resume sees a loss."""
        return {
            f"{name}.{attribute}": float(value)
            for name, layer in self._others.items()
            for attribute, value in vars(layer).items()
            if isinstance(value, int | float | np.integer | np.floating)
            and value == value
            and attribute != "_np_random_seed"
        }

    def lost_number(self, saved: dict[str, float]) -> str | None:
        """One of `unsaved_numbers` that has not come back, with its two values."""
        now = self.unsaved_numbers()
        changed = (name for name, value in saved.items() if now.get(name, value) != value)
        return next((f"{name} was {saved[name]:g}, and is {now[name]:g}" for name in changed), None)

    def notices(self) -> dict[str, str]:
        """Of the states that could not be saved, by kind."""
        return {
            f"state of {name}": f"{name}.get_state() holds a {kind}, which a checkpoint cannot, so "
            "a resume loses it. Give numbers, text and NumPy arrays, in lists, tuples or "
            "dictionaries."
            for name, kind in self.unsaved.items()
        }


def observation_statistics(statistics: State) -> dict[str, np.ndarray]:
    """The 'mean' and 'var' of each NormalizeObservation, as in 'NormalizeObservation/mean'."""
    states = {name: _unpack(state) for name, state in statistics.items()}
    return {
        f"{name}/{key}": state[key]
        for name, state in states.items()
        if "discounted_reward" not in state
        for key in ("mean", "var")
    }


class RewardTap(gym.Wrapper):
    """Adds up the rewards that pass it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += np.asarray(result[1], float).sum().item()
        return result


class _Normalizer:
    def __init__(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        self._of_rewards = isinstance(wrapper, NormalizeReward)
        self._moments = wrapper.return_rms if self._of_rewards else wrapper.obs_rms

    def get_state(self) -> State:
        own = {"discounted_reward": self.wrapper.discounted_reward} if self._of_rewards else {}
        return {**vars(self._moments), **own}

    def set_state(self, state: State) -> None:
        if self._of_rewards:
            self.wrapper.discounted_reward = state.pop("discounted_reward")
        vars(self._moments).update(state)


def _layers(env: Any) -> dict[str, Any]:
    """The innermost first."""
    chain = [env]
    while isinstance(chain[-1], gym.Wrapper | gym.vector.VectorWrapper | OneOfVector):
        chain.append(chain[-1].env)
    layers: dict[str, Any] = {}
    for index, inner in enumerate(chain[-1].envs if isinstance(chain[-1], SyncVectorEnv) else ()):
        layers |= {f"{name}[{index}]": layer for name, layer in _layers(inner).items()}
    for layer in reversed(chain):
        name = type(layer).__name__
        layers[f"{name}_{len(layers)}" if name in layers else name] = layer
    return layers


def _tap_game_rewards(layers: list[Any]) -> RewardTap | None:
    for layer in layers:
        if isinstance(layer, NormalizeReward):
            layer.env = RewardTap(layer.env)
            return layer.env
    return None


def _offers_state(layer: Any) -> bool:
    """Simulators use these names in other ways too, such as MuJoCo's `set_state(qpos, qvel)`."""
    try:
        inspect.signature(type(layer).get_state).bind(layer)
        inspect.signature(type(layer).set_state).bind(layer, None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


class _Unsavable(Exception):
    """Names the type."""


def _pack(value: Any) -> list[Any]:
    """[kind, content], since a checkpoint's JSON would turn tuples to lists, and keys to text."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return ["array" if isinstance(value, np.ndarray) else "scalar", np.array(value)]
    # Exact types, since a subclass would come back as its parent.
    if type(value) in (bool, int, float, str, type(None)):
        return ["plain", value]
    if type(value) is bytes:
        return ["bytes", np.frombuffer(value, np.uint8)]
    for kind, cls in _MAPPINGS.items():
        if type(value) is cls:
            return [kind, [[_pack(key), _pack(item)] for key, item in value.items()]]
    if type(value) is collections.deque:
        return ["deque", _pack((list(value), value.maxlen))]
    for kind, cls in _COLLECTIONS.items():
        if type(value) is cls:
            return [kind, [_pack(item) for item in value]]
    raise _Unsavable(type(value).__name__)


def _unpack(packed: list[Any]) -> Any:
    kind, content = packed
    match kind:
        case "plain":
            return content
        case "array":
            return content.copy()
        case "scalar":
            return content[()]
        case "bytes":
            return content.tobytes()
        case _ if kind in _MAPPINGS:
            return _MAPPINGS[kind]({_unpack(key): _unpack(item) for key, item in content})
        case "deque":
            return collections.deque(*_unpack(content))
    return _COLLECTIONS[kind](map(_unpack, content))
