"""The base of the networks that an agent holds: a default mode, and Keras's regularizers."""

import inspect
import weakref
from typing import Any

from dopa_ext.compute import context
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import EVALUATING, Mode
from dopa_ext.networks.layers import Composite, call_users_layer

Observation = dict[str, tf.Tensor]

# These are the weights, by id, whose penalty a loss has read in an update that the agent did not
# compile.
_TAKEN_OVER: weakref.WeakValueDictionary[int, keras.Variable] = weakref.WeakValueDictionary()


class Network(Composite):
    """A network takes `training` and `noisy` from the compiled function around it, by default.

    A user's loss calls `self.model(observation)`, and that call must run in training mode.
    """

    is_target = False  # A target network's default is never to train.

    def __call__(
        self, *arguments: Any, training: bool | None = None, noisy: bool | None = None, **more: Any
    ) -> Any:
        mode = self.resolve_mode(training, noisy)
        outputs = self._call_in(mode, *arguments, **more)
        if mode.training:
            self.keep_activity_penalties()
        return outputs

    def _call_in(self, mode: Mode, *arguments: Any, **more: Any) -> Any:
        return super().__call__(*arguments, **_keywords(self, mode), **more)

    def resolve_mode(self, training: bool | None, noisy: bool | None) -> Mode:
        default = now.mode if (now := context.current()) else EVALUATING
        return Mode(
            default.training and not self.is_target if training is None else training,
            default.noisy if noisy is None else noisy,
        )

    def keep_activity_penalties(self) -> None:
        """Hands the activity penalties to the Learner, since Keras clears them at the next call."""
        now = context.current()
        if now and now.penalties.added_by_loss.isdisjoint(map(id, self.weights)):
            losses = super().losses  # The weights' penalties come last.
            of_weights = sum(w.regularizer is not None for w in self.trainable_weights)
            now.penalties.activity[id(self)] = losses[: len(losses) - of_weights]

    @property
    def losses(self) -> list[tf.Tensor]:
        """Gives Keras's penalties. A loss that reads them adds them, so the Learner does not."""
        if now := context.current():
            now.penalties.activity.pop(id(self), None)
            now.penalties.added_by_loss.update(map(id, self.weights))
        else:
            _TAKEN_OVER.update({id(weight): weight for weight in self.weights})
        return super().losses


class Wrapper(Network):
    """Makes a Network of any Keras layer, and forwards attributes to that layer."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__()
        self.wrapped = layer

    def _call_in(self, mode: Mode, *arguments: Any, **more: Any) -> Any:
        return call_users_layer(self.wrapped, *arguments, **_keywords(self.wrapped, mode), **more)

    def __getattr__(self, name: str) -> Any:
        if "wrapped" not in vars(self):
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "wrapped" in vars(self) and not (name in vars(self) or hasattr(Network, name)):
            setattr(self.wrapped, name, value)
        else:
            super().__setattr__(name, value)


def added_by_the_loss(weight: keras.Variable) -> bool:
    """Says whether this update's loss has read the weight's penalty from its network's `losses`."""
    if now := context.current():
        return id(weight) in now.penalties.added_by_loss
    return _TAKEN_OVER.pop(id(weight), None) is not None


def takes_noisy(layer: keras.Layer) -> bool:
    layer = layer.wrapped if isinstance(layer, Wrapper) else layer
    return "noisy" in inspect.signature(layer.call).parameters


def _keywords(layer: keras.Layer, mode: Mode) -> dict[str, bool]:
    return mode._asdict() if takes_noisy(layer) else {"training": mode.training}
