"""What is reported of a finished episode."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.envs.contract import Contract, Misfit

SUCCESS = "is_success"  # Gymnasium's name. It is always taken.
_ABSENT = np.array(None)


class Episode(NamedTuple):
    total_reward: float
    length: int
    numbers: Mapping[str, float] = {}  # From its last `info`.


def last_numbers(
    info: Mapping[str, Any], keys: Sequence[str], contract: Contract
) -> dict[str, float]:
    """From the `info` of an episode's last step."""
    numbers = {}
    for key in (SUCCESS, *keys):
        value = np.asarray(info[key]) if key in info else _ABSENT
        if value.size == 1 and value.dtype.kind in "biuf" and np.isfinite(value).all():
            numbers[key] = float(value.item())
        elif key in keys and info.get(key) is not None:
            raise Misfit(
                f"info['{key}'] is {info[key]!r}, and Runner.info_keys needs one finite number"
            )
        elif key in keys:
            contract.notice(
                f"info {key}",
                f"An episode ended without info['{key}'], which Runner.info_keys names. That info "
                f"has: {', '.join(map(str, info)) or 'nothing'}.",
            )
    return numbers
