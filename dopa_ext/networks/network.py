"""What an agent adds to any Keras layer that it calls: a default mode, seeds, and regularizers."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.networks.layers import Composite, parts_of

Observation = dict[str, tf.Tensor]


class Mode(NamedTuple):
    """The two keyword arguments of a network's call. Layers know of no other switch."""

    training: bool = False  # Keras's: dropout is on, and batch norm uses and moves its statistics.
    noisy: bool = False  # Noisy layers draw their weights, and IQN its taus.


EVALUATING, EXPLORING, LEARNING = Mode(False, False), Mode(False, True), Mode(True, True)


@dataclasses.dataclass
class Penalties:
    """What the regularizers add to one update. The Learner reads it."""

    activity: dict[int, list[tf.Tensor]] = dataclasses.field(default_factory=dict)  # By network.
    taken_over: set[int] = dataclasses.field(default_factory=set)  # Weights, by id.


_READ_FOR_NEXT_STEP = "penalty_read"  # Marks a weight, in an update that the agent did not compile.
PENALTIES: contextvars.ContextVar[Penalties] = contextvars.ContextVar("penalties")


@contextlib.contextmanager
def collecting_penalties() -> Iterator[None]:
    token = PENALTIES.set(Penalties())
    try:
        yield
    finally:
        PENALTIES.reset(token)


def added_by_the_loss(weight: keras.Variable) -> bool:
    """Whether this update's loss has read the weight's penalty from its network's `losses`."""
    if penalties := PENALTIES.get(None):
        return id(weight) in penalties.taken_over
    return vars(weight).pop(_READ_FOR_NEXT_STEP, False)


class Adopted(keras.Layer):
    """A call that leaves out `training` or `noisy` gets the agent's value for it.

    A user's loss calls `self.model(observation)`, and that must mean learning.
    """

    default_mode: Callable[[], Mode] = Mode

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        mode = self.resolve_mode(keywords.pop("training", None), keywords.pop("noisy", None))
        if takes_noisy(self):
            keywords["noisy"] = mode.noisy
        outputs = super().__call__(*arguments, training=mode.training, **keywords)
        if mode.training:
            self.keep_activity_penalties()
        return outputs

    def resolve_mode(self, training: bool | None, noisy: bool | None) -> Mode:
        default = self.default_mode()
        return Mode(
            default.training if training is None else training,
            default.noisy if noisy is None else noisy,
        )

    def keep_activity_penalties(self) -> None:
        """Keras clears them at the network's next call, in any mode."""
        if (penalties := PENALTIES.get(None)) and not self._taken_over(penalties):
            losses = super().losses  # Those of the weights come last.
            of_weights = sum(w.regularizer is not None for w in self.trainable_weights)
            penalties.activity[id(self)] = losses[: len(losses) - of_weights]

    @property
    def losses(self) -> list[tf.Tensor]:
        """A loss that reads these adds them itself, so the Learner must not add them again."""
        if penalties := PENALTIES.get(None):
            penalties.activity.pop(id(self), None)
            penalties.taken_over.update(map(id, self.weights))
        else:
            for weight in self.weights:
                vars(weight)[_READ_FOR_NEXT_STEP] = True
        return super().losses

    def _taken_over(self, penalties: Penalties) -> bool:
        return any(id(weight) in penalties.taken_over for weight in self.weights)


class Network(Adopted, Composite):
    """The base of the networks that the shipped agents hold."""


def adopt(layer: keras.Layer, default_mode: Callable[[], Mode]) -> keras.Layer:
    """Changes `layer` in place, so that it stays an instance of the user's own class."""
    if not isinstance(layer, Adopted):
        cls = type(layer)
        adopted = type(cls.__name__, (Adopted, cls), {"__module__": cls.__module__})
        object.__setattr__(layer, "__class__", adopted)
    vars(layer)["default_mode"] = default_mode
    for generator in parts_of(layer, keras.random.SeedGenerator):  # Dropout's, for one.
        generator.next = functools.partial(_next_seed, generator)
    return layer


def _next_seed(generator: keras.random.SeedGenerator, ordered: bool = True) -> tf.Tensor:
    return noise.next_seed() if noise.is_seeded() else type(generator).next(generator, ordered)


def takes_noisy(layer: keras.Layer) -> bool:
    return "noisy" in inspect.signature(layer.call).parameters
