"""Repeatable randomness inside compiled functions.

TensorFlow's stateful generators ignore seeds under XLA. These draws depend only on the
seed of the enclosing `seeded` block and on their order in it, so they need no checkpoint.
"""

import contextlib
import contextvars
import itertools
import random
from collections.abc import Iterator
from typing import Any

from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import RunError

# The seeds, and the graph that they belong to.
_SEEDS: contextvars.ContextVar[tuple[Iterator[tf.Tensor], tf.Graph]] = contextvars.ContextVar(
    "seeds"
)


@contextlib.contextmanager
def seeded(stream: int, counter: tf.Tensor | int) -> Iterator[None]:
    """Seeds the draws in the block, which must be opened inside the traced function.

    `counter` must differ from call to call.
    """
    # Only a draw touches the counter, so a function without one is never sent it.
    seeds = (
        tf.stack([(stream + i) % 2**31, tf.cast(counter, tf.int32)]) for i in itertools.count()
    )
    token = _SEEDS.set((seeds, tf.compat.v1.get_default_graph()))
    try:
        yield
    finally:
        _SEEDS.reset(token)


@contextlib.contextmanager
def seeded_building(seed: int) -> Iterator[None]:
    """Makes the Keras layers that are made and first called in the block depend on `seed` alone."""
    # Keras draws the seeds that its initializers lack from Python's global generator.
    outer_state = random.getstate()
    random.seed(seed)
    try:
        with seeded(seed, 0):
            yield
    finally:
        random.setstate(outer_state)


def uniform(shape: Any) -> tf.Tensor:
    """Draws float32 numbers in [0, 1). They follow `Runner.seed`, and survive a resume."""
    return tf.random.stateless_uniform(shape, next_seed())


def normal(shape: Any) -> tf.Tensor:
    """Draws standard normal float32 numbers. They follow `Runner.seed`, and survive a resume."""
    return tf.random.stateless_normal(shape, next_seed())


def next_seed() -> tf.Tensor:
    if _SEEDS.get(None) is None:
        raise RuntimeError(
            "dopa_ext.random draws inside a loss, a layer, or a function given to self.compile. "
            "Elsewhere, draw from a NumPy generator that is an attribute of the agent."
        )
    (seeds, outer), graph = _SEEDS.get(), tf.compat.v1.get_default_graph()
    if graph is not outer and "cond" not in getattr(graph, "name", ""):
        raise RunError(
            "A draw inside a tf.function or a loop of your own would give the same numbers at each "
            "of its calls. Draw them all before it, and pass them in."
        )
    return next(seeds)
