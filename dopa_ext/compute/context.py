"""What the code inside a compiled function knows of the call that it is a part of.

A function is traced once and called many times, so whatever differs between its calls must be a
tensor. `Counts` is the argument that carries those values, and `Context` shows them to the loss.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dopa_ext.compute.backend import tf


class Mode(NamedTuple):
    """Holds the two keyword arguments of a network's call. Layers know of no other switch."""

    # As in Keras, dropout is on, and batch norm uses and updates its statistics.
    training: bool = False
    noisy: bool = False  # Noisy layers draw their weights, and IQN its taus.


EVALUATING, EXPLORING, LEARNING = Mode(False, False), Mode(False, True), Mode(True, True)


class Counts(NamedTuple):
    """Every compiled function takes these first, as NumPy scalars outside and tensors inside."""

    steps: Any
    updates: Any
    draw: Any  # Calls with the same number draw the same noise.
    scheduled: Mapping[str, Any]  # The value of each scheduled hyperparameter and rate.


@dataclasses.dataclass
class Penalties:
    """Holds what Keras's regularizers add to one update, for the Learner to read."""

    # The activity penalties, by the id of their network.
    activity: dict[int, list[tf.Tensor]] = dataclasses.field(default_factory=dict)
    # The ids of the weights whose penalties the loss adds itself.
    added_by_loss: set[int] = dataclasses.field(default_factory=set)


class Refusal(str):
    """Stands in for a report's name, as the message that ends the run if the report is not 0."""


class Context(NamedTuple):
    counts: Counts
    mode: Mode  # A network that is called without `training` or `noisy` takes them from here.
    reports: dict[str, list[tf.Tensor]]  # What the function has given to `Agent.report`.
    penalties: Penalties
    graph: tf.Graph  # A tf.cond or a loop inside the function has a graph of its own.
    # While gradients are only measured, the learners put them here, by the id of their variable.
    gradients: dict[int, tf.Tensor] | None = None


_CURRENT: contextvars.ContextVar[Context | None] = contextvars.ContextVar("context", default=None)

current = _CURRENT.get  # It gives None outside a compiled function.


@contextlib.contextmanager
def entered(context: Context) -> Iterator[Context]:
    token = _CURRENT.set(context)
    try:
        yield context
    finally:
        _CURRENT.reset(token)


@contextlib.contextmanager
def gathering_gradients() -> Iterator[dict[int, tf.Tensor]]:
    """In the block, the learners hand over their gradients, and take no step."""
    context, gradients = current(), dict[int, tf.Tensor]()
    assert context is not None
    with entered(context._replace(gradients=gradients)):
        yield gradients


def refuse_if(condition: tf.Tensor, message: str) -> None:
    """Ends the run after a call in which `condition` held. XLA would drop an assertion."""
    context = current()
    if context is None:
        tf.debugging.Assert(~condition, [message])
    elif context.graph is tf.compat.v1.get_default_graph():  # No tensor can leave an inner graph.
        context.reports.setdefault(Refusal(message), []).append(tf.cast(condition, tf.float32))


def without_training() -> contextlib.AbstractContextManager[Any]:
    """Makes `training=False` the default of the networks that the block calls."""
    if (context := current()) is None:
        return contextlib.nullcontext()
    return entered(context._replace(mode=context.mode._replace(training=False)))
