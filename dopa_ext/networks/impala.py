"""The residual torso of Espeholt et al. (2018), "IMPALA", figure 3."""

import dataclasses
from collections.abc import Callable, Sequence

import gin

from dopa_ext.compute.backend import tf
from dopa_ext.core.limits import Layers, Width
from dopa_ext.networks.architectures import Branch, ImageArchitecture
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Activation, Composite


class Block(Composite):
    """Computes x + conv(f(conv(f(x)))), for the activation f."""

    def __init__(
        self, builder: Builder, name: str, filters: int, activation: Activation, entry: Callable
    ) -> None:
        super().__init__(dtype=builder.hidden_dtype)
        self._entry = entry  # This is the first f.
        shape = {"kernel_size": 3, "padding": "same"}
        self.first, self.second = (
            builder.conv(label, filters, then, kernel_initializer=builder.lecun(label), **shape)
            for label, then in ((f"{name}_conv_0", activation), (f"{name}_conv_1", None))
        )

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs + self.second(self.first(self._entry(inputs)))


@gin.configurable
class ImpalaCNN(ImageArchitecture):
    """Stacks a convolution, a max pool and residual blocks, as in Espeholt et al. (2018)."""

    hidden_sizes = (512,)
    # The number of filters in each stack. A stack's max pool halves the image. ReDo's network has
    # (32, 64, 64).
    stack_sizes: Sequence[Width] = (16, 32, 32)
    num_blocks: Layers = 2  # The number of residual blocks in each stack.

    def branch(self, builder: Builder, label: str, shape: tuple[int, ...]) -> Branch:
        # An agent's own layer norm, as PQN's, leaves the residual stream alone.
        layers, of_stream = Branch(), dataclasses.replace(builder, layer_norm=self.layer_norm)
        for i, filters in enumerate(self.stack_sizes):
            name = f"{label}stack_{i}"
            layers.append(
                builder.conv(f"{name}_conv", filters, None, kernel_size=3, padding="same")
            )
            layers.append(lambda images: tf.nn.max_pool2d(images, 3, 2, "SAME"))
            for block in (f"{name}_block_{j}" for j in range(self.num_blocks)):
                entry = of_stream.activation(block, self.activation)
                layers.append(Block(builder, block, filters, self.activation, entry))
        return [*layers, of_stream.activation(f"{label}stacks", self.activation)]
