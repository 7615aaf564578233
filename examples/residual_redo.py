"""A residual network. ReDo recycles the layers inside its blocks, and names those it leaves out."""

import gin
import keras


@gin.configurable
class ResidualMLP(keras.Model):
    def __init__(self, width=64, depth=2):
        super().__init__()
        self.stem = keras.layers.Dense(width, name="stem")
        self.inner = [keras.layers.Dense(width, "relu", name=f"inner_{i}") for i in range(depth)]
        self.outer = [keras.layers.Dense(width, name=f"outer_{i}") for i in range(depth)]

    def call(self, vector):
        stream = self.stem(vector)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            stream = stream + outer(inner(stream))
        return keras.activations.relu(stream)
