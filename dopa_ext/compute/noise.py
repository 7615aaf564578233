"""Repeatable randomness inside compiled functions.

TensorFlow's stateful generators ignore seeds under XLA. These draws depend only on the
seed of the enclosing `seeded` block and on their order in it, so they need no checkpoint.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator
from typing import Any

from dopa_ext.compute.backend import tf

_SEEDS: contextvars.ContextVar[Iterator[tf.Tensor] | None] = contextvars.ContextVar(
    "seeds", default=None
)


@contextlib.contextmanager
def seeded(stream: int, counter: tf.Tensor) -> Iterator[None]:
    """Open this inside the traced function. `counter` must differ from call to call."""
    counter = tf.cast(counter, tf.int32)
    token = _SEEDS.set(tf.stack([(stream + i) % 2**31, counter]) for i in itertools.count())
    try:
        yield
    finally:
        _SEEDS.reset(token)


def active() -> bool:
    """True while learning and exploring. Evaluation has no noise."""
    return _SEEDS.get() is not None


def uniform(shape: Any) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, _next_seed())


def normal(shape: Any) -> tf.Tensor:
    return tf.random.stateless_normal(shape, _next_seed())


def _next_seed() -> tf.Tensor:
    seeds = _SEEDS.get()
    if seeds is None:
        raise RuntimeError("Random draws need noise.seeded(); ask noise.active() first.")
    return next(seeds)
