"""Checks what `reset` and `step` give against Gymnasium's protocol and the declared spaces.

What would be read wrongly is a Misfit. What is loose, but has one meaning, gets a notice.
"""

import operator
import reprlib
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.envs.reading import ACTION_MASK, Path, children, has_mask, indexed, is_ignored

Check = Callable[[Any], None]
_MOST_FOR_A_PYTHON_LOOP = 32  # Comparing so few numbers is faster than starting NumPy.


class Misfit(ValueError):
    """Says what was given, and what was due."""


class Contract:
    def __init__(self, space: gym.Space, mask_size: int, size: int | None = None) -> None:
        """With a `size`, each part holds the values of that many environments."""
        self.batch = () if size is None else (size,)
        self.notices: dict[str, str] = {}  # By kind and part.
        self._noticed: set[str] = set()
        self._mask_in_observation = has_mask(space)
        self._check_mask = None
        if mask_size:
            self._check_mask = _Values("the action mask", spaces.MultiBinary(mask_size), self)
        self.check_observation = self._checker(space, ())

    def check_reset(self, observation: Any, info: dict[str, Any]) -> None:
        self.check_observation(observation)
        self._check_info(info, acts_next=True)

    def read_step(self, result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        if type(result) is not tuple or len(result) != 5:
            _check_five(result)
        observation, reward, terminated, truncated, info = result
        if type(reward) is not float:
            reward = _number("the reward", reward)
        if type(terminated) is not bool:
            terminated = _flag("terminated", terminated)
        if type(truncated) is not bool:
            truncated = _flag("truncated", truncated)
        if type(info) is not dict:
            _check_mapping(info)
        self.check_observation(observation)
        if self._check_mask or ACTION_MASK in info:
            self._check_info(info, acts_next=not (terminated or truncated))
        return observation, reward, terminated, truncated, info

    def check_mask(self, mask: Any) -> None:
        """One that is given apart from the observation."""
        if self._check_mask is None:
            raise Misfit(
                "an action mask came, but the first reset() gave none. Put one in the info of "
                "every reset() and step()"
            )
        self._check_mask(mask)

    def notice(self, key: str, text: str) -> None:
        if key not in self._noticed:
            self._noticed.add(key)
            self.notices[key] = text

    def take_notices(self) -> dict[str, str]:
        notices, self.notices = self.notices, {}
        return notices

    def _check_info(self, info: Mapping[str, Any], acts_next: bool) -> None:
        if self._mask_in_observation:
            return
        if (mask := info.get(ACTION_MASK)) is not None:
            self.check_mask(mask)
        elif self._check_mask and acts_next:
            self.notice(
                "no mask",
                f"The environment's info sometimes lacks its '{ACTION_MASK}', and then every "
                "action counts as legal. If some are not, give the mask at every reset and step.",
            )

    def _checker(self, space: gym.Space, path: Path) -> Check:
        if is_ignored(space):
            return lambda value: None
        if path == (ACTION_MASK,):
            return self.check_mask
        name = indexed(path)
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            return _Values(name, space, self)
        checks = {key: self._checker(child, (*path, key)) for key, child in children(space).items()}
        needed = [key for key, child in children(space).items() if not is_ignored(child)]
        check_form = self._check_keys if isinstance(space, spaces.Dict) else _check_length

        def check(value: Any) -> None:
            check_form(name, value, checks, needed)
            for key in needed:
                checks[key](value[key])

        return check

    def _check_keys(self, name: str, value: Any, declared: dict, needed: list) -> None:
        if type(value) is dict and value.keys() == declared.keys():
            return
        if not isinstance(value, Mapping):
            raise _does_not_fit(name, f"it is {_shown(value)}, and a Dict needs a dictionary")
        if missing := [key for key in needed if key not in value]:
            raise _does_not_fit(name, f"it lacks the key {missing[0]!r}")
        for key in value.keys() - declared.keys():
            if (name, key) == (indexed(()), ACTION_MASK) and self._check_mask is None:
                raise _does_not_fit(name, f"its Dict does not declare '{ACTION_MASK}'")
            self.notice(
                f"keys of {name}",
                f"{name} has the key {key!r}, which its space lacks, so the agent does not see it. "
                "Declare it in the space, or leave it out.",
            )


class _Values:
    """Checks one Box, Discrete, MultiDiscrete or MultiBinary. The Rollout looks for NaN."""

    def __init__(self, name: str, space: Any, contract: Contract) -> None:
        self._name, self._space, self._contract = name, space, contract
        self._shape, self._dtype = (*contract.batch, *space.shape), np.dtype(space.dtype)
        self._is_image = isinstance(space, spaces.Box) and len(space.shape) > 1
        low: Any
        high: Any
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = 0, 1
        else:
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = space.start, space.start + (sizes - 1)
        self._low, self._high = (np.broadcast_to(x, self._shape).ravel() for x in (low, high))
        self._few = self._low.size <= _MOST_FOR_A_PYTHON_LOOP
        self._lists = (self._low.tolist(), self._high.tolist()) if self._few else ([], [])
        least, most = _range_of(self._dtype)
        self._any_of_its_type_fits = bool((self._low == least).all() and (self._high == most).all())

    def __call__(self, value: Any) -> None:
        usual = type(value) is np.ndarray and value.dtype == self._dtype
        if not (usual and value.shape == self._shape):
            value = self._as_array(value)
        elif self._any_of_its_type_fits:
            return
        if self._few:
            numbers, (low, high) = value.ravel().tolist(), self._lists
            outside = any(map(operator.lt, numbers, low)) or any(map(operator.gt, numbers, high))
        else:
            outside = bool(self._outside(value.ravel()).any())
        if outside:
            self._report_range(value.ravel())

    def _as_array(self, given: Any) -> np.ndarray:
        try:
            value = np.asarray(given)
            if value.dtype == object:
                value = np.array(value.tolist())
        except (ValueError, TypeError):
            value = np.array(None)
        if value.dtype.kind not in "biuf":
            raise self._misfit(f"it is {_shown(given)}, not an array of numbers")
        if value.shape != self._shape:
            shapes = f"the shape {value.shape}, not {self._shape}"
            if value.squeeze().shape != tuple(size for size in self._shape if size != 1):
                raise self._misfit(f"it has {shapes}")
            self._contract.notice(
                f"shape of {self._name}",
                f"{self._name} has {shapes} as its space says. Only axes of length 1 differ, so it "
                "is reshaped. Correct the one or the other.",
            )
        if self._dtype.kind == "f":
            # Rounded as the bounds were, so that 0.1 is not above a float32's 0.1.
            return value.astype(self._dtype, copy=False)
        if value.dtype.kind == "f" and (broken := value != np.floor(value)).any():
            finding = f"holds {value[broken][0]:g}, not a whole number"
            # Grey levels from a weighted sum lose little by rounding. Shares of 1 would lose all.
            if not (self._is_image and np.isfinite(value).all() and value.max() > 1):
                raise self._misfit(f"it {finding}")
            self._contract.notice(
                f"fractions of {self._name}",
                f"{self._name} {finding}, and is rounded down. Give it its space's type.",
            )
        return value

    def _outside(self, flat: np.ndarray) -> np.ndarray:
        return (flat < self._low) | (flat > self._high)

    def _report_range(self, flat: np.ndarray) -> None:
        i = self._outside(flat).argmax()
        finding = f"holds {flat[i]!s}, outside [{self._low[i]!s}, {self._high[i]!s}]"
        # Other spaces' values are indices or flags, and an image's bytes would wrap around.
        if not isinstance(self._space, spaces.Box) or (self._dtype.kind != "f" and self._is_image):
            raise self._misfit(f"it {finding}")
        self._any_of_its_type_fits = True  # One notice is enough.
        self._contract.notice(
            f"range of {self._name}",
            f"{self._name} {finding}, the bounds of its space. The agent sees it unclipped. Widen "
            "the space, or correct the environment.",
        )

    def _misfit(self, finding: str) -> Misfit:
        return _does_not_fit(self._name, finding, " " + textwrap.shorten(str(self._space), 100))


def read_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise Misfit("reset() must return (observation, info), as Gymnasium's do")
    return result


def read_vector_step(result: Any, size: int) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
    """The arrays are copies. The observation is not checked yet."""
    _check_five(result)
    observation, reward, terminated, truncated, info = result
    if type(info) is not dict:
        _check_mapping(info)
    return (
        observation,
        _one_each("the rewards", reward, size, float),
        _one_each("terminated", terminated, size, bool),
        _one_each("truncated", truncated, size, bool),
        info,
    )


def _one_each(name: str, given: Any, size: int, dtype: type) -> np.ndarray:
    values = np.asarray(given)
    if values.size != size or values.dtype.kind not in "biuf":
        raise Misfit(f"step() gave {_shown(given)} as {name}. It must be {size} number(s)")
    return values.astype(dtype).ravel()


def _check_five(result: Any) -> None:
    if not isinstance(result, tuple | list) or len(result) != 5:
        given = f"{len(result)} values" if isinstance(result, tuple | list) else _shown(result)
        raise Misfit(
            f"step() gave {given}. It must return (observation, reward, terminated, truncated, "
            "info), as Gymnasium's do"
        )


def _check_mapping(info: Any) -> None:
    if not isinstance(info, Mapping):
        raise Misfit(f"step() gave {_shown(info)} as info. It must be a dictionary, such as {{}}")


def _check_length(name: str, value: Any, declared: dict, _needed: list) -> None:
    is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_sequence or len(value) != len(declared):
        raise _does_not_fit(name, f"it is {_shown(value)}, not a tuple of {len(declared)}")


def _does_not_fit(name: str, finding: str, space: str = "") -> Misfit:
    return Misfit(f"{name} does not fit its space{space}: {finding}. Correct the one or the other")


def _number(name: str, given: Any) -> float:
    if isinstance(given, int | np.floating | np.integer):
        return float(given)
    try:
        if not isinstance(given, str | bytes | None):
            return np.asarray(given, float).item()
    except (ValueError, TypeError):
        pass
    raise Misfit(f"step() gave {_shown(given)} as {name}. It must be one number")


def _flag(name: str, given: Any) -> bool:
    """None passes, since a function that ends without `return` gives it."""
    if given is None or isinstance(given, np.bool_):
        return bool(given)
    if np.shape(given) not in ((), (1,)) or np.ravel(given).dtype.kind not in "biuf":
        raise Misfit(f"step() gave {_shown(given)} as {name}. It must be True or False")
    return bool(np.ravel(given)[0])


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with the shape {value.shape}"
    return reprlib.repr(value)
