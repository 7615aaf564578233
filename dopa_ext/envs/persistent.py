"""What outlives a reset: a user's own state, and the statistics of Gymnasium's normalisers."""

import collections
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.state import State
from dopa_ext.envs.contract import Warn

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


class PersistentState:
    """It covers an environment and all its wrappers, each under its class's name."""

    def __init__(self, env: gym.Env | VectorEnv, warn: Warn) -> None:
        layers, self._warn = _layers(env), warn
        self._game_rewards = _tap_game_rewards(list(layers.values()))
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

    def get_state(self) -> State:
        """Gives a copy, which later steps do not change."""
        state = {}
        for name, part in self._parts.items():
            try:
                state[name] = _pack(part.get_state())
            except _Unsavable as error:
                self._warn(
                    f"state of {name}",
                    f"{name}.get_state() holds a {error}, which a checkpoint cannot, so a resume "
                    "loses it. Give numbers, text and NumPy arrays, in lists, tuples or "
                    "dictionaries.",
                )
            except NotImplementedError:  # A base class may have only a placeholder.
                continue
        return state

    def set_state(self, state: State) -> None:
        for name in self._parts.keys() & state.keys():
            self._parts[name].set_state(_unpack(state[name]))

    def statistics(self) -> State:
        """Gives the state of the normalising wrappers alone."""
        return {name: _pack(part.get_state()) for name, part in self._normalizers.items()}

    def freeze(self, statistics: State) -> None:
        """Normalises with another environment's `statistics`, and no longer changes them."""
        for name in self._normalizers.keys() & statistics.keys():
            self._normalizers[name].set_state(_unpack(statistics[name]))
            self._normalizers[name].wrapper.update_running_mean = False

    def unsaved_numbers(self) -> dict[str, float]:
        """Gives the numbers in layers without `get_state`. A resume checks that they come back."""
        return {
            f"{name}.{attribute}": float(value)
            for name, layer in self._others.items()
            for attribute, value in vars(layer).items()
            if isinstance(value, int | float | np.integer | np.floating)
            and value == value
            and attribute != "_np_random_seed"
        }

    def lost_number(self, saved: dict[str, float]) -> str | None:
        """Names one of `unsaved_numbers` that has not come back, with its two values."""
        now = self.unsaved_numbers()
        changed = (name for name, value in saved.items() if now.get(name, value) != value)
        return next((f"{name} was {saved[name]:g}, and is {now[name]:g}" for name in changed), None)

    def begin_episode(self) -> None:
        if self._game_rewards is not None:
            self._game_rewards.total = 0.0

    def unnormalized_return(self, total: Any) -> Any:
        """Under a NormalizeReward, the game's own return takes the place of `total`."""
        return total if self._game_rewards is None else self._game_rewards.total


def refuse_unsavable_vector(env: VectorEnv) -> None:
    """Refuses a vector environment whose state a checkpoint or an evaluation would not get."""
    core, normalizers = env.unwrapped, (vector.NormalizeObservation, vector.NormalizeReward)
    normalized = any(isinstance(layer, normalizers) for layer in _layers(env).values())

    def inside(name: str) -> bool:
        return isinstance(core, SyncVectorEnv | AsyncVectorEnv) and any(
            core.call("has_wrapper_attr", name)
        )

    if isinstance(core, AsyncVectorEnv) and inside("get_state") and inside("set_state"):
        raise ConfigError(
            "The get_state of environments inside an AsyncVectorEnv cannot be saved. Use a "
            "SyncVectorEnv, or plain environments with Runner.num_workers."
        )
    if normalized or inside("obs_rms") or inside("return_rms"):
        raise ConfigError(
            "NormalizeObservation and NormalizeReward cannot be saved in a vector environment. "
            "Bind normalize_observations or normalize_rewards (A2C, PPO, ACKTR) in their place, "
            "or let Runner.create_environment_fn give one plain environment."
        )


def observation_statistics(statistics: State) -> dict[str, np.ndarray]:
    """Gives the 'mean' and 'var' of each such wrapper, as in 'NormalizeObservation/mean'."""
    states = {name: _unpack(state) for name, state in statistics.items()}
    return {
        f"{name}/{key}": state[key]
        for name, state in states.items()
        if "discounted_reward" not in state
        for key in ("mean", "var")
    }


class _RewardTap(gym.Wrapper):
    """It lies under a NormalizeReward, and adds up the game's own rewards."""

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
    """Gives the environment and its wrappers by name, the innermost first."""
    chain = [env]
    while isinstance(chain[-1], gym.Wrapper | VectorWrapper):
        chain.append(chain[-1].env)
    layers: dict[str, Any] = {}
    for index, inner in enumerate(chain[-1].envs if isinstance(chain[-1], SyncVectorEnv) else ()):
        layers |= {f"{name}[{index}]": layer for name, layer in _layers(inner).items()}
    for layer in reversed(chain):
        name = type(layer).__name__
        layers[f"{name}_{len(layers)}" if name in layers else name] = layer
    return layers


def _tap_game_rewards(layers: list[Any]) -> _RewardTap | None:
    for layer in layers:
        if isinstance(layer, NormalizeReward):
            layer.env = _RewardTap(layer.env)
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
    """Its text is the name of a type that a checkpoint cannot hold."""


def _pack(value: Any) -> list[Any]:
    """Gives [kind, content], since JSON would turn tuples into lists, and keys into text."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return ["array" if isinstance(value, np.ndarray) else "scalar", np.array(value)]
    # The type must be exact, since a subclass would come back as its parent.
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
