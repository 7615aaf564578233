"""Checks what `reset` and `step` return against Gymnasium's protocol, apart from observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dopa_ext.envs.contract import Violation, brief


def read_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise Violation("reset() must return (observation, info), as Gymnasium's do")
    return result


def read_step(result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """Gives a plain environment's step, with the reward and the flags as Python's own types."""
    observation, reward, terminated, truncated, info = _five_values(result)
    if type(reward) is not float:
        reward = _number("the reward", reward)
    if type(terminated) is not bool:
        terminated = _flag("terminated", terminated)
    if type(truncated) is not bool:
        truncated = _flag("truncated", truncated)
    return observation, reward, terminated, truncated, info


def read_vector_step(result: Any, size: int) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
    """Gives a vector's step with arrays of one number for each environment."""
    observation, reward, terminated, truncated, info = _five_values(result)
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
        raise Violation(f"step() gave {brief(given)} as {name}. It must be {size} number(s)")
    return values.astype(dtype, copy=False).ravel()


def _five_values(result: Any) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != 5:
        given = f"{len(result)} values" if isinstance(result, tuple | list) else brief(result)
        raise Violation(
            f"step() gave {given}. It must return (observation, reward, terminated, truncated, "
            "info), as Gymnasium's do"
        )
    if type(info := result[4]) is not dict and not isinstance(info, Mapping):
        raise Violation(f"step() gave {brief(info)} as info. It must be a dictionary, such as {{}}")
    return result


def _number(name: str, given: Any) -> float:
    if isinstance(given, int | np.floating | np.integer):
        return float(given)
    try:
        if not isinstance(given, str | bytes | None):
            return np.asarray(given, float).item()
    except (ValueError, TypeError):
        pass
    raise Violation(f"step() gave {brief(given)} as {name}. It must be one number")


def _flag(name: str, given: Any) -> bool:
    """Reads None as False, since a function that ends without `return` gives None."""
    if given is None or isinstance(given, np.bool_):
        return bool(given)
    if np.shape(given) not in ((), (1,)) or np.ravel(given).dtype.kind not in "biuf":
        raise Violation(f"step() gave {brief(given)} as {name}. It must be True or False")
    return bool(np.ravel(given)[0])
