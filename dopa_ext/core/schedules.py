"""Values that change with the step count."""

from typing import Literal

from dopa_ext.core.hyperparameters import Count

# A schedule's length in agent steps: 'run' is the whole run, None keeps the value constant.
Duration = Count | Literal["run"] | None


def linear(start: float, end: float, elapsed: float, duration: float | None) -> float:
    """`start` until 0 steps have elapsed, `end` after `duration`, a straight line between."""
    if duration is None or elapsed < 0:
        return start
    return end if elapsed >= duration else start + (end - start) * elapsed / duration
