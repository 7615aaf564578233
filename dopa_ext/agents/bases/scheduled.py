"""An agent's hyperparameters, and its optimizers' rates, that follow a schedule."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from dopa_ext.compute import context
from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.hyperparameters import MAY_BE_SCHEDULED, NonNegative, Positive, checked
from dopa_ext.core.schedules import Curve
from dopa_ext.optim.learner import Learner

_FAR_STEP = 2**62


class _Entry(NamedTuple):
    binding: str
    function: Callable[[int], Any]
    allowed: Any  # This is the type that the schedule's values must have.


class Schedules:
    """Computes the schedules' values in Python, since a user's schedule may be any function."""

    def __init__(self, run_steps: Callable[[], int]) -> None:
        self._run_steps = run_steps
        self.entries: dict[str, _Entry] = {}

    def add_bound(self, agent: Any) -> None:
        """Adds each of the agent's hyperparameters that is bound to a schedule."""
        for field in schedulable(type(agent)):
            if is_scheduled(agent, field.name):
                # A hyperparameter that must be above 0 may still be annealed to 0.
                allowed = (
                    NonNegative if get_args(Positive)[1] in get_args(field.type) else field.type
                )
                binding = f"{type(agent).__name__}.{field.name}"
                self.add(field.name, binding, vars(agent)[field.name], allowed)

    def add_rate(self, name: str, learner: Learner, agent: Any) -> None:
        """Gives the learner the schedule of its learning rate, if that has one."""
        rule, key = learner.optimizer, f"{name}_rate"
        if (schedule := rule.rate_by_step()) is not None:
            self.add(key, f"{rule.gin_name or type(rule).__name__}.learning_rate", schedule)
            learner.rate.assign(self.value(key, 0))
            learner.schedule = lambda: self._rate_now(key, agent)
        elif rule.decay_steps is not None:
            learner.schedule = lambda: rule.rate_after(learner.count)

    def add(self, name: str, binding: str, given: Any, allowed: Any = NonNegative) -> None:
        function: Any = given() if inspect.isclass(given) else given
        steps = [0]
        # A shipped schedule stays between its corners, so only those are checked, and now.
        if isinstance(function, Curve):
            function.prepare(self._run_steps)
            steps += [_FAR_STEP, *(int(step) for step, _ in getattr(function, "points", ()))]
        try:
            inspect.signature(function).bind(0)
        except TypeError:
            raise ConfigError(
                f"{binding} is no schedule. Bind a number, @Linear, @Cosine, @Exponential, "
                "@Piecewise, or a function that takes the step and gives a number."
            ) from None
        entry = self.entries[name] = _Entry(binding, function, allowed)
        try:
            for step in steps:
                _checked_value(entry, step)
        except RunError as error:
            raise ConfigError(error.message) from None

    def value(self, name: str, step: int) -> float:
        entry, step = self.entries[name], max(0, step)
        if isinstance(entry.function, Curve):
            return entry.function(step)
        return _checked_value(entry, step)

    def now(self, name: str, agent: Any) -> Any:
        """Gives a float32 tensor inside a compiled function, and elsewhere a float."""
        if inside := context.current():
            return inside.counts.scheduled[name]
        return self.value(name, agent.steps)

    def rate_is_zero(self, name: str, learner: Learner, first_step: int, last_step: int) -> bool:
        if (key := f"{name}_rate") in self.entries:
            steps = (first_step, (first_step + last_step) // 2, last_step)
            return not any(self.value(key, step) for step in steps)
        updates = learner.optimizer.decay_steps
        return updates is not None and int(learner.count) >= updates

    def _rate_now(self, key: str, agent: Any) -> Any:
        if tf.inside_function() and context.current() is None:
            raise RunError(
                "A tf.function of your own would keep the scheduled learning rate of its first "
                "call. Compile the update with self.compile instead."
            )
        return self.now(key, agent)


class ScheduledAttribute:
    """Stands behind a hyperparameter that may be scheduled, and gives its current value."""

    def __init__(self, name: str, default: Any) -> None:
        self._name, self._default = name, default

    def __get__(self, agent: Any, owner: type) -> Any:
        if agent is None:
            return self._default
        if self._name in agent._schedules.entries:
            return agent._schedules.now(self._name, agent)
        return vars(agent)[self._name]

    def __set__(self, agent: Any, value: Any) -> None:
        vars(agent)[self._name] = value


def schedulable(cls: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(cls) if MAY_BE_SCHEDULED in get_args(field.type)]


def is_scheduled(agent: Any, name: str) -> bool:
    return callable(vars(agent)[name])


def _checked_value(entry: _Entry, step: int) -> float:
    value = entry.function(step)
    try:
        number = value.item() if hasattr(value, "item") else value
        return checked(entry.binding, checked(entry.binding, number, float), entry.allowed)
    except ConfigError as error:
        when = "its end" if step == _FAR_STEP else f"step {step:,}"
        raise RunError(f"At {when}, the schedule's {error.message}") from None
