"""Range checks, so that two swapped arguments of one shape are an error."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from dopa_ext.compute import context
from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import RunError
from dopa_ext.losses.shapes import Function


class Interval(NamedTuple):
    description: str
    low: float
    high: float


_ROUNDING = 1e-3  # A sum of probabilities may miss its bound by this much.
FROM_0_TO_1 = Interval("from 0 to 1", -_ROUNDING, 1 + _ROUNDING)
NOT_NEGATIVE = Interval("of 0 or more", -_ROUNDING, math.inf)
NOT_POSITIVE = Interval("of 0 or less", -math.inf, 0.0)
POSITIVE = Interval("above 0", 1e-30, math.inf)


class RangeError(RunError, ValueError):
    """A loss got a number that its formula has no meaning for."""


def ranges(**intervals: Interval) -> Callable[[Function], Function]:
    """Checks the named arguments, as in `ranges(taus=FROM_0_TO_1)`. A NaN passes."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name, value in signature.bind(*arguments, **keywords).arguments.items():
                if name in intervals and value is not None:
                    message = (
                        f"{function.__name__} takes {name} {intervals[name].description}, and got "
                        f"others. Its arguments are, in order: {', '.join(signature.parameters)}."
                    )
                    _check(value, intervals[name], message)
            return function(*arguments, **keywords)

        return cast(Function, checked)

    return decorate


def _check(value: Any, interval: Interval, message: str) -> None:
    if tf.is_tensor(value) and tf.inside_function():
        outside = (value < interval.low) | (value > interval.high)
        context.refuse_if(tf.reduce_any(outside), message)
    elif np.any((np.asarray(value) < interval.low) | (np.asarray(value) > interval.high)):
        raise RangeError(message)
