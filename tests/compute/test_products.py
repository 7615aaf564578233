import numpy as np
import pytest

from dopa_ext.compute import shortcuts
from dopa_ext.compute.backend import tf


@pytest.mark.parametrize(("rows", "width"), [(32, 3136), (128, 3136), (32, 64)])
def test_a_product_and_its_gradients_are_the_closed_form(rows, width):
    random = np.random.default_rng(0)
    shapes = [(rows, width), (width, 32), (rows, 32)]
    inputs, weights, upstream = (random.normal(size=shape).astype("float32") for shape in shapes)
    kernel = tf.Variable(weights)

    @tf.function(autograph=False)
    def differentiate(x):
        with shortcuts.allowed(True), tf.GradientTape() as tape:
            tape.watch(x)
            outputs = shortcuts.product(x, kernel)
        return outputs, *tape.gradient(outputs, [x, kernel], tf.constant(upstream))

    expected = inputs @ weights, upstream @ weights.T, inputs.T @ upstream
    for result, wanted in zip(differentiate(tf.constant(inputs)), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-3)
