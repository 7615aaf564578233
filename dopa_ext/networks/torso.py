"""Maps an observation to one vector of features, through a shipped network or the user's own."""

from typing import Any

from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.noise import seeded_building
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.networks.architectures import MLP, Architecture, ImageArchitecture, flatten
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Composite, Standardizer, call_users_layer
from dopa_ext.networks.network import Observation

# This is the width where an agent needs a dense layer, and the network names none.
_HEAD_SIZE = 128


class Torso(Composite):
    """A torso is an encoder, then dense layers. A user's Keras layer is an encoder alone.

    With `leave_last`, the last dense layer is left for the caller to make, `head_size` wide. With
    `side_input`, a vector joins the encoder's features before the dense layers.
    """

    def __init__(
        self, builder: Builder, prefix: str = "", leave_last: bool = False, side_input: bool = False
    ) -> None:
        super().__init__()
        self.standardizer = None
        if builder.standardize:
            self.standardizer = Standardizer(builder.inputs["vector"].shape[0], f"{prefix}data")
        with seeded_building(derive_seed(builder.seed, prefix)):
            design: Any = builder.network()
            self.is_users = isinstance(design, keras.Layer)
            if not (self.is_users or isinstance(design, Architecture)):
                raise ConfigError(
                    f"The agent's network gave a {type(design).__name__}. Bind @MLP, @SmallCNN, "
                    "@NatureCNN, @ImpalaCNN, or a function or class that makes a Keras layer."
                )
            if builder.standardize and getattr(design, "min_vals", None) is not None:
                raise ConfigError(
                    f"{type(design).__name__}.min_vals is in the environment's units. Bind "
                    "standardize_observations = False, or leave the bounds out."
                )
            self.builder = builder = builder if self.is_users else design.styled(builder)
            self.encoder: keras.Layer = design if self.is_users else design.encoder(builder, prefix)
            self.width = self._encode(builder.example(), training=False).shape[1]
        architecture = Architecture() if self.is_users else design
        self.activation, sizes = architecture.activation, list(architecture.hidden_sizes)
        self.values_have_bias = architecture.values_have_bias or bool(sizes)
        self.head_size = sizes[-1] if sizes else _HEAD_SIZE
        if leave_last and (len(sizes) > 1 or self.encoder.weights):  # One layer must come first.
            sizes = sizes[:-1]
        if side_input and not sizes:  # Else the side input could never interact with the features.
            sizes = [_HEAD_SIZE]
        self.hidden = [
            builder.dense(f"{prefix}dense_{i}", size, self.activation)
            for i, size in enumerate(sizes)
        ]
        self.width = sizes[-1] if sizes else self.width
        self.ends_activated = bool(sizes) or isinstance(design, ImageArchitecture | MLP)

    def call(
        self,
        observation: Observation,
        side_input: tf.Tensor | None = None,
        training: bool = False,
        noisy: bool = False,
    ) -> tf.Tensor:
        """Gives the features, as [batch, width]."""
        features = self._encode(observation, training, noisy)
        if side_input is not None:
            features = tf.concat([features, side_input], axis=1)
        for layer in self.hidden:
            features = layer(features, noisy=noisy)
        return features

    def map_shape(self) -> tuple[int, ...]:
        """Gives the features' height, width and channels, or 1 x 1 unless they are one image."""
        if not (self.is_users or self.hidden):
            first, *others = self.encoder.apart(self.builder.scaled(self.builder.example()))
            if first.shape.rank == 4 and not others:
                return tuple(first.shape[1:])
        return (1, 1, self.width)

    def _encode(self, observation: Observation, training: bool, noisy: bool = False) -> tf.Tensor:
        parts = self.builder.scaled(observation)
        if self.standardizer is not None:
            parts["vector"] = self.standardizer(parts["vector"])
        if not self.is_users:
            return self.encoder(parts, noisy=noisy)
        # A user's layer gets one tensor, or a dictionary where there are several parts.
        inputs = next(iter(parts.values())) if len(parts) == 1 else parts
        return flatten(call_users_layer(self.encoder, inputs, training=training))
