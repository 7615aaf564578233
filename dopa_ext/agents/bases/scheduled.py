"""An agent's hyperparameters, and its optimizers' rates, that follow a schedule."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.hyperparameters import MAY_BE_SCHEDULED, NonNegative, Positive, checked
from dopa_ext.core.schedules import Curve, Scheduled


class _Entry(NamedTuple):
    binding: str
    function: Callable[[int], Any]
    allowed: Any  # The type of its values.


class Schedules:
    """A scheduled hyperparameter is a float of the agent, and in a compiled function a tensor.

    The host computes it, since a user's schedule may be any Python.
    """

    def __init__(self, agent: Player) -> None:
        self._agent = agent
        self._entries: dict[str, _Entry] = {}
        self.fields: dict[str, Any] = {}  # The agent's scheduled ones, as they were bound.
        for field in dataclasses.fields(agent):
            if MAY_BE_SCHEDULED in get_args(field.type) and callable(getattr(agent, field.name)):
                given = self.fields[field.name] = getattr(agent, field.name)
                # What must be above 0 may still end there.
                allowed = NonNegative if field.type == Scheduled[Positive] else field.type
                self.add(field.name, f"{type(agent).__name__}.{field.name}", given, allowed)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, name: str, binding: str, given: Any, allowed: Any = NonNegative) -> float:
        """Gives its first value."""
        function: Any = given() if inspect.isclass(given) else given
        steps = [0]
        if isinstance(function, Curve):
            function.settle(self._agent.setup.run_steps)
            steps += [2**62, *(int(step) for step, _ in getattr(function, "points", ()))]
        try:
            inspect.signature(function).bind(0)
        except TypeError:
            raise ConfigError(
                f"{binding} is no schedule. Bind a number, @Linear, @Cosine, @Exponential, "
                "@Piecewise, or a function that takes the step and gives a number."
            ) from None
        self._entries[name] = _Entry(binding, function, allowed)
        try:
            first, *_ = [self._value(name, step) for step in steps]
        except RunError as error:
            raise ConfigError(error.message) from None
        if name in self.fields:
            setattr(self._agent, name, first)
        return first

    def at(self, step: int) -> dict[str, float]:
        """All values, by name. The agent's attributes take theirs."""
        values = {name: self._value(name, max(0, step)) for name in self._entries}
        vars(self._agent).update({name: values[name] for name in self.fields})
        return values

    def _value(self, name: str, step: int) -> float:
        binding, function, allowed = self._entries[name]
        value = function(step)
        try:
            number = value.item() if hasattr(value, "item") else value
            return checked(binding, checked(binding, number, float), allowed)
        except ConfigError as error:
            when = "its end" if step == 2**62 else f"step {step:,}"
            raise RunError(f"At {when}, the schedule's {error.message}") from None
