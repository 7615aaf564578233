"""Names what tracing would get wrong in silence: Python runs once, and only tensors live on."""

import contextlib
import logging
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dopa_ext.compute.backend import tf

_STATEFUL_DRAWS = ("Random", "TruncatedNormal", "Parameterized", "Multinomial", "Rng", "Stateful")
_SEEDED_DRAWS = "Draw with dopa_ext.random.uniform or dopa_ext.random.normal."


@contextlib.contextmanager
def watching_a_trace() -> Iterator[None]:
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
    if _global_generators() != before:
        logging.warning(
            "A loss or layer draws from np.random or random. It is compiled, so every call "
            f"repeats the first one's numbers. {_SEEDED_DRAWS}"
        )
    if created:
        logging.warning(
            f"A loss or layer makes '{created[0]}' at its first call, so no checkpoint has it. "
            "In build_training, keep it as an attribute of the agent, and call its build()."
        )


def check_draws(operations: set[str], variables: Sequence[tf.Variable]) -> None:
    draws = {name for name in operations if name.startswith(_STATEFUL_DRAWS)}
    unseeded_keras = any("seed_generator" in variable.name for variable in variables)
    if draws - {"StatefulPartitionedCall"} or unseeded_keras:
        logging.warning(
            "A loss or layer draws from tf.random or keras.random, which do not follow "
            f"Runner.seed, so this run will not repeat or resume exactly. {_SEEDED_DRAWS}"
        )


@contextlib.contextmanager
def numbers_read(owner: Any) -> Iterator[dict[str, Any]]:
    """Collects the attributes of `owner` that the block reads, and that are plain numbers."""
    found: dict[str, Any] = {}
    cls: Any = type(owner)
    own = vars(owner)
    ordinary = cls.__getattribute__

    def spy(instance: Any, name: str) -> Any:
        value = ordinary(instance, name)
        if instance is owner and (name in own or getattr(cls, name, None) is value):
            if isinstance(value, int | float | np.number):
                found[name] = value
            elif isinstance(value, np.random.Generator) and not tf.executing_eagerly():
                logging.warning(
                    f"A loss draws from self.{name}. It is compiled, so every call repeats the "
                    f"first one's numbers. {_SEEDED_DRAWS}"
                )
        return value

    overridden = "__getattribute__" in vars(cls)
    cls.__getattribute__ = spy
    try:
        yield found
    finally:
        if overridden:
            cls.__getattribute__ = ordinary
        else:
            del cls.__getattribute__


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
