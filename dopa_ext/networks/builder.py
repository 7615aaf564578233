"""Makes one network's layers in the agent's style, each with a seed of its own."""

import dataclasses
import math
import random
from collections.abc import Callable
from typing import Any, Literal

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import LEGAL, PartSpec, zeros
from dopa_ext.networks.architectures import Architecture
from dopa_ext.networks.layers import Activation, Conv, Dense, Initializer, NoisyDense

InitializerName = Literal["glorot", "variance_scaling", "orthogonal", "fan_in"]

# The scale and mode of each uniform initializer. 'fan_in' is PyTorch's default kernel.
_UNIFORM = {
    "glorot": (1.0, "fan_avg"),
    "variance_scaling": (1 / math.sqrt(3), "fan_in"),
    "fan_in": (1 / 3, "fan_in"),
}


@dataclasses.dataclass(frozen=True)
class Builder:
    inputs: dict[str, PartSpec]
    network: Callable[[], Any]  # Gives an Architecture, or the user's own Keras layer.
    initializer: InitializerName
    seed: int
    precision: str = "float32"
    noise_sigma: float | None = None  # Makes every dense layer noisy.
    layer_norm: bool = False  # Before every hidden layer's activation.

    def dense(self, name: str, units: int, activation: Activation | None) -> Dense:
        return self._dense(name, units, activation, self._hidden_gain, self._policy)

    def output(self, name: str, units: int, gain: float = 1.0) -> Dense:
        """A linear layer in float32, whatever the precision: losses need the digits."""
        return self._dense(name, units, None, gain, "float32")

    def conv(self, name: str, filters: int, activation: Activation, **geometry: Any) -> Conv:
        initializer, seed = self._initializer(self._hidden_gain), derive_seed(self.seed, name)
        return Conv(
            filters,
            activation,
            initializer,
            seed,
            self.layer_norm,
            name=name,
            dtype=self._policy,
            **geometry,
        )

    def without_noise(self) -> "Builder":
        return dataclasses.replace(self, noise_sigma=None)

    def with_network(self, network: Callable[[], Any]) -> "Builder":
        return dataclasses.replace(self, network=network)

    def example(self) -> dict[str, tf.Tensor]:
        return {name: tf.constant(array) for name, array in zeros(self.inputs, 1).items()}

    def scaled(self, observation: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The parts that a network reads, as floats."""
        floats = {}
        for name, part in self.inputs.items():
            if name != LEGAL:
                value = tf.cast(observation[name], tf.float32)
                floats[name] = value if part.scale == 1 else value * part.scale
        return floats

    def design(self, name: str) -> Architecture | keras.Layer:
        """The architecture, or a new, built and seeded instance of the user's own layer."""
        # Keras draws the seeds that its initializers lack from Python's global generator.
        outer_state = random.getstate()
        random.seed(derive_seed(self.seed, name))
        try:
            design = self.network()
            if isinstance(design, keras.Layer):
                design(own_layer_input(self.scaled(self.example())))
            elif not isinstance(design, Architecture):
                raise ConfigError(
                    f"The agent's network gave a {type(design).__name__}. Bind @MLP, @SmallCNN, "
                    "@NatureCNN, or a function or class that makes a Keras layer."
                )
        finally:
            random.setstate(outer_state)
        return design

    @property
    def _policy(self) -> str:
        return "mixed_bfloat16" if self.precision == "bfloat16" else "float32"

    @property
    def _hidden_gain(self) -> float:
        return math.sqrt(2) if self.initializer == "orthogonal" else 1.0

    def _dense(
        self, name: str, units: int, activation: Activation | None, gain: float, policy: str
    ) -> Dense:
        arguments = (units, activation, self._initializer(gain), derive_seed(self.seed, name))
        if self.noise_sigma is None:
            return Dense(
                *arguments, self.layer_norm and activation is not None, name=name, dtype=policy
            )
        return NoisyDense(*arguments, sigma=self.noise_sigma, name=name, dtype=policy)

    def _initializer(self, gain: float) -> Initializer:
        if self.initializer == "orthogonal":
            return lambda seed: keras.initializers.Orthogonal(gain, seed)
        scale, mode = _UNIFORM[self.initializer]
        return lambda seed: keras.initializers.VarianceScaling(
            scale * gain**2, mode, "uniform", seed
        )


def own_layer_input(parts: dict[str, tf.Tensor]) -> Any:
    """A user's layer gets one tensor, or a dictionary where there are several parts."""
    return next(iter(parts.values())) if len(parts) == 1 else parts
