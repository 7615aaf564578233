"""Refuses what tracing would get wrong in silence: Python runs once, and only tensors live on."""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.core.errors import RunError

_STATEFUL_DRAWS = ("Random", "TruncatedNormal", "Parameterized", "Multinomial", "Rng", "Stateful")
_SEEDED_DRAWS = "Draw with dopa_ext.random.uniform or dopa_ext.random.normal."


@contextlib.contextmanager
def checked_trace() -> Iterator[None]:
    """Refuses a block that makes a variable or draws from a global generator."""
    created: list[str] = []

    def create(next_creator: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        created.append(arguments.get("name") or "a variable")
        return next_creator(**arguments)

    before = _global_generators()
    try:
        with tf.variable_creator_scope(create):
            yield
    except Exception as error:
        error.add_note(
            "This ran while a function was compiled, so its tensors had no values yet. There, "
            "self.steps and self.updates are int64 tensors: use tf.cast, tf.where and tf.minimum. "
            "To look at values with print or pdb, bind Runner.eager = True."
        )
        raise
    check_draws(set(), created)  # Keras makes its global generator's variable at the first draw.
    if created:
        raise RunError(
            f"A loss or layer makes '{created[0]}' at its first call, so no checkpoint would have "
            "it. In build_training, keep it as an attribute of the agent, and call its build()."
        )
    if _global_generators() != before:
        raise frozen_draw("np.random or random")


def frozen_draw(source: str) -> RunError:
    return RunError(
        f"A loss or layer draws from {source}. It is compiled, so every call would repeat the "
        f"first one's numbers. {_SEEDED_DRAWS}"
    )


def check_draws(operations: set[str], variable_names: Sequence[str]) -> None:
    draws = {name for name in operations if name.startswith(_STATEFUL_DRAWS)}
    unseeded_keras = any("seed_generator" in name for name in variable_names)
    if draws - {"StatefulPartitionedCall"} or unseeded_keras:
        raise RunError(
            "A loss or layer draws from tf.random or keras.random, which do not follow "
            f"Runner.seed, so this run would not repeat or resume exactly. {_SEEDED_DRAWS}"
        )


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
