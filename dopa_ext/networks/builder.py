"""Makes one network's layers in the agent's style, each with a seed of its own."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import LEGAL, PartSpec, zeros
from dopa_ext.networks.layers import Activation, AfterNorm, Conv, Dense, LayerNorm, NoisyDense, Role

InitializerName = Literal["glorot", "variance_scaling", "orthogonal", "fan_in"]

# These are the scale and mode of each uniform initializer. 'fan_in' is PyTorch's default.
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
    layer_norm: bool = False  # Layer norm comes before every hidden layer's activation.
    standardize: bool = False  # Each torso standardises the part 'vector' first.
    use_bias: bool = True  # This applies to dense layers without noise.
    # From a name, this makes the norm that comes before every dense layer.
    input_norm: Callable[[str], keras.Layer] | None = None

    def dense(self, name: str, units: int, activation: Activation | None) -> Dense:
        return self._dense(units, **self._hidden(name, activation))

    def output(self, name: str, units: int, gain: float = 1.0, role: Role = "output") -> Dense:
        """Gives a linear layer in float32, whatever the precision, since losses need the digits."""
        initializer = self._initializer(name, gain)
        return self._dense(
            units, name=name, role=role, kernel_initializer=initializer, dtype="float32"
        )

    def conv(self, name: str, filters: int, activation: Activation | None, **own: Any) -> Conv:
        return Conv(filters, **{**self._hidden(name, activation), **own})

    def activation(self, name: str, activation: Activation) -> Callable[[tf.Tensor], tf.Tensor]:
        """Gives the activation function, with layer norm before it if the builder has that."""
        function = getattr(tf.nn, activation)
        if self.layer_norm:
            return LayerNorm(function, name=f"{name}_norm", dtype=self.hidden_dtype)
        return function

    def lecun(self, name: str) -> keras.Initializer:
        """Gives LeCun's initializer, for a layer whose paper uses it, whatever the agent's is."""
        return keras.initializers.LecunNormal(derive_seed(self.seed, name))

    @property
    def hidden_dtype(self) -> str:
        return "mixed_bfloat16" if self.precision == "bfloat16" else "float32"

    def without_noise(self) -> "Builder":
        return dataclasses.replace(self, noise_sigma=None)

    def with_network(self, network: Callable[[], Any]) -> "Builder":
        return dataclasses.replace(self, network=network)

    def example(self) -> dict[str, tf.Tensor]:
        """Gives an observation of zeros, as a batch of one."""
        return {name: tf.constant(array) for name, array in zeros(self.inputs, 1).items()}

    def scaled(self, observation: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Gives the parts of the observation that a network reads, as scaled floats."""
        floats = {}
        for name, part in self.inputs.items():
            if name != LEGAL:
                value = tf.cast(observation[name], tf.float32)
                floats[name] = value if part.scale == 1 else value * part.scale
        return floats

    def _dense(self, units: int, **settings: Any) -> Dense:
        name = settings["name"]
        if self.noise_sigma is None:
            dense = Dense(units, use_bias=self.use_bias, **settings)
        else:
            settings["kernel_initializer"] = "zeros"  # NoisyDense draws its own weights.
            dense = NoisyDense(units, self.noise_sigma, derive_seed(self.seed, name), **settings)
        return AfterNorm(self.input_norm(f"{name}_norm"), dense) if self.input_norm else dense

    def _hidden(self, name: str, activation: Activation | None) -> dict[str, Any]:
        dtype, function = self.hidden_dtype, activation and self.activation(name, activation)
        gain = math.sqrt(2) if self.initializer == "orthogonal" and activation else 1.0
        kernel = self._initializer(name, gain)
        return {"name": name, "activation": function, "kernel_initializer": kernel, "dtype": dtype}

    def _initializer(self, name: str, gain: float) -> keras.Initializer:
        seed = derive_seed(self.seed, name)
        if self.initializer == "orthogonal":
            return keras.initializers.Orthogonal(gain, seed)
        scale, mode = _UNIFORM[self.initializer]
        return keras.initializers.VarianceScaling(scale * gain**2, mode, "uniform", seed)
