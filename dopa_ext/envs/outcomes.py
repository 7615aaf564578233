"""What an environment's `info` says of an episode, and what is reported of a finished one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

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
        elif key in keys:
            warn(
                f"info {key}",
                f"An episode ended without info['{key}'], which Runner.info_keys names. That info "
                f"has: {', '.join(map(str, info)) or 'nothing'}.",
            )
    return numbers
