"""SPR's networks: action values from a rescaled latent state, and a model of its next steps."""

from dopa_ext.compute.backend import tf
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.network import Network, Observation
from dopa_ext.networks.torso import Torso
from dopa_ext.networks.value import ValueHead


def rescaled(latents: tf.Tensor) -> tf.Tensor:
    """Rescales each row of [rows, width], so that its least entry is 0 and its greatest is 1."""
    least = tf.reduce_min(latents, axis=1, keepdims=True)
    return (latents - least) / (tf.reduce_max(latents, axis=1, keepdims=True) - least + 1e-5)


class SPRNetwork(Network):
    """Maps an observation to [batch, actions, atoms]. Its last hidden layer is SPR's projection."""

    def __init__(self, builder: Builder, actions: int, atoms: int, dueling: bool) -> None:
        super().__init__()
        self.torso = Torso(builder, leave_last=True)
        self.projection = builder.dense("projection", self.torso.head_size, None)
        self.activation = self.torso.builder.activation("projection", self.torso.activation)
        self.head = ValueHead(builder, actions, atoms, dueling)

    def latents(self, observation: Observation, training: bool, noisy: bool = False) -> tf.Tensor:
        """Gives the rescaled latent states, as [batch, width]."""
        return rescaled(self.torso(observation, training=training, noisy=noisy))

    def call(self, observation: Observation, training: bool, noisy: bool) -> tf.Tensor:
        projected = self.projection(self.latents(observation, training, noisy), noisy=noisy)
        return self.head(self.activation(projected), noisy=noisy)


class TransitionModel(Network):
    """Predicts the next latent state by convolutions, and holds SPR's linear predictor."""

    def __init__(self, builder: Builder, torso: Torso, actions: int) -> None:
        super().__init__()
        self._shape, self._actions, builder = torso.map_shape(), actions, builder.without_noise()
        geometry = {"kernel_size": 3 if max(self._shape[:2]) > 1 else 1, "padding": "same"}
        self.convolutions = [
            builder.conv(f"transition_{i}", self._shape[-1], "relu", **geometry) for i in range(2)
        ]
        self.predictor = builder.output("predictor", torso.head_size)
        self.predictor.build((None, torso.head_size))

    def call(self, latents: tf.Tensor, actions: tf.Tensor, training: bool) -> tf.Tensor:
        """Maps latent states [batch, width] and actions [batch] to the next latent states."""
        maps = tf.reshape(latents, [-1, *self._shape])
        one_hot = tf.one_hot(actions, self._actions, dtype=maps.dtype)[:, None, None]
        maps = tf.concat([maps, tf.tile(one_hot, [1, *self._shape[:2], 1])], axis=-1)
        for layer in self.convolutions:
            maps = layer(maps)
        return rescaled(tf.cast(tf.reshape(maps, latents.shape), latents.dtype))
