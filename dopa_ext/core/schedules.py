"""Values that change with the step count."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeVar

import gin
import numpy as np

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import (
    MAY_BE_SCHEDULED,
    Count,
    Hyperparameters,
    Natural,
    Positive,
)

# A schedule's length in agent steps: 'run' is the whole run, None keeps the value constant.
Duration = Count | Literal["run"] | None
_Number = TypeVar("_Number")
# `Scheduled[float]` is the type of an agent's hyperparameter that may be bound to a schedule.
Scheduled = Annotated[_Number, MAY_BE_SCHEDULED]


def linear(start: float, end: float, elapsed: float, duration: float | None) -> float:
    """Gives `start` until 0 steps have elapsed, `end` after `duration`, and a line between."""
    if duration is None or elapsed < 0:
        return start
    return end if elapsed >= duration else start + (end - start) * elapsed / duration


def length_of(duration: Duration, run_steps: Callable[[], int]) -> int | None:
    return run_steps() if duration == "run" else duration


class Curve(Hyperparameters):
    """A shipped schedule is a function of the agent's step."""

    def __call__(self, step: int) -> float:
        raise NotImplementedError

    def prepare(self, run_steps: Callable[[], int]) -> None:
        """Runs once, before any step. `run_steps` gives the 'run' its length."""


class Ramp(Curve):
    start: float | None = None  # The value until `delay`. It must be bound.
    end: float | None = 0.0  # The value from `delay + steps` on.
    # The number of steps over which the value changes. 'run' lasts until the run's end.
    steps: Count | Literal["run"] = "run"
    delay: Natural = 0  # The number of steps before the value begins to change.

    def prepare(self, run_steps: Callable[[], int]) -> None:
        if self.start is None or self.end is None:
            name = f"{type(self).__name__}.{'start' if self.start is None else 'end'}"
            raise ConfigError(f"A schedule needs {name}. Bind it, in the schedule's scope if any.")
        self._start, self._end = self.start, self.end
        self._steps = max(1, run_steps() - self.delay) if self.steps == "run" else self.steps

    def share(self, step: int) -> float:
        return min(1.0, max(0.0, (step - self.delay) / self._steps))


@gin.configurable
class Linear(Ramp):
    """Goes from `start` to `end` in a straight line."""

    def __call__(self, step: int) -> float:
        return linear(self._start, self._end, step - self.delay, self._steps)


@gin.configurable
class Cosine(Ramp):
    """Goes from `start` to `end` along half a cosine (Loshchilov and Hutter, 2017, eq. 5)."""

    def __call__(self, step: int) -> float:
        return linear(self._start, self._end, 1 - math.cos(math.pi * self.share(step)), 2)


@gin.configurable
class Exponential(Ramp):
    """Goes from `start` to `end` by the same factor at every step."""

    start: Positive | None = None  # The value until `delay`. It must be bound.
    end: Positive | None = None  # The value from `delay + steps` on. It must be bound.

    def __call__(self, step: int) -> float:
        return self._start ** (1 - self.share(step)) * self._end ** self.share(step)


@gin.configurable
class Piecewise(Curve):
    """Joins points by straight lines, and is level before the first and after the last."""

    points: Sequence[Sequence[float]] = ()  # The (step, value) pairs, in the order of their steps.

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = self.points and all(len(point) == 2 for point in self.points)
        if not pairs or (np.diff([step for step, _ in self.points]) <= 0).any():
            raise ConfigError(
                f"Piecewise.points = {list(self.points)} is not allowed: give (step, value) pairs "
                "whose steps rise, as in [(0, 1.0), (50_000, 0.1)]."
            )

    def __call__(self, step: int) -> float:
        steps, values = np.transpose(self.points)
        return float(np.interp(step, steps, values))
