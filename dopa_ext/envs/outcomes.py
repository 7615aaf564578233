"""Reads what an environment's `info` says of an episode, and gives the metrics made from it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.core.averages import Averages
from dopa_ext.envs.contract import Violation, Warn

SUCCESS = "is_success"  # This is Gymnasium's name, and it is reported without being asked for.
# A true `info[LIFE_LOST]` ends the agent's episode, but not the game or its reported return.
LIFE_LOST = "life_lost"
_ABSENT = np.array(None)


class Episode(NamedTuple):
    total_reward: float
    length: int
    numbers: Mapping[str, float] = {}  # These come from the `info` of its last step.


def last_numbers(info: Mapping[str, Any], keys: Sequence[str], warn: Warn) -> dict[str, float]:
    """Takes the numbers to report from the `info` of an episode's last step."""
    numbers = {}
    for key in (SUCCESS, *keys):
        value = np.asarray(info[key]) if key in info else _ABSENT
        if value.size == 1 and value.dtype.kind in "biuf" and np.isfinite(value).all():
            numbers[key] = float(value.item())
        elif key in keys and info.get(key) is not None:
            raise Violation(
                f"info['{key}'] is {info[key]!r}, and Runner.info_keys needs one finite number"
            )
        elif key in keys and key != SUCCESS:
            warn(
                f"info {key}",
                f"An episode ended without info['{key}'], so the mean of that key leaves it out. "
                f"Its last info has: {', '.join(map(str, info)) or 'nothing'}.",
            )
    return numbers


def info_metrics(numbers: Averages, episodes: int, keys: Sequence[str]) -> dict[str, Any]:
    """Gives each key's mean over the episodes that gave it, and their count as '<key>_episodes'.

    `is_success` is a share of all episodes, since many tasks give it only where they succeed.
    """
    totals, metrics = numbers.get_state(), dict[str, Any]()
    if SUCCESS in totals or SUCCESS in keys:
        metrics[SUCCESS] = totals.get(SUCCESS, [0.0])[0] / episodes if episodes else None
    for key in keys:
        if key != SUCCESS:
            total, count = totals.get(key, (0.0, 0))
            metrics |= {key: total / count if count else None, f"{key}_episodes": count}
    return metrics
