from unittest import mock

import numpy as np
import pytest

from dopa_ext.compute import shortcuts
from dopa_ext.compute.backend import tf
from dopa_ext.networks.layers import Conv


@pytest.mark.parametrize(("rows", "width"), [(32, 3136), (128, 3136), (32, 64)])
def test_a_product_and_its_gradients_are_the_closed_form(rows, width):
    random = np.random.default_rng(0)
    shapes = [(rows, width), (width, 32), (rows, 32)]
    inputs, weights, upstream = (random.normal(size=shape).astype("float32") for shape in shapes)
    kernel = tf.Variable(weights)

    @tf.function(autograph=False)
    def differentiate(x):
        with shortcuts.for_compiler("onednn"), tf.GradientTape() as tape:
            tape.watch(x)
            outputs = shortcuts.product(x, kernel)
        return outputs, *tape.gradient(outputs, [x, kernel], tf.constant(upstream))

    expected = inputs @ weights, upstream @ weights.T, inputs.T @ upstream
    for result, wanted in zip(differentiate(tf.constant(inputs)), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("window", "padding"), [((3, 3), "SAME"), ((4, 2), "SAME"), ((2, 3), "VALID")]
)
def test_a_product_of_patches_has_the_convolutions_results_and_gradients(window, padding):
    rng = np.random.default_rng(0)
    images, kernel = (
        tf.constant(rng.integers(-3, 4, shape), tf.float32)
        for shape in ((16, 5, 6, 4), (*window, 4, 3))
    )

    def results(convolve):
        with tf.GradientTape() as tape:
            tape.watch([images, kernel])
            outputs = convolve(images, kernel, (1, 1), padding)
            loss = tf.reduce_sum(outputs**2)
        return [each.numpy() for each in (outputs, *tape.gradient(loss, [images, kernel]))]

    expected = results(tf.nn.conv2d)
    with shortcuts.for_compiler("xla"), mock.patch.object(tf.nn, "conv2d", None):
        np.testing.assert_equal(results(shortcuts.convolution), expected)


def test_a_strided_convolution_of_single_pixels_has_the_right_gradient():
    """oneDNN's own kernel for it ends the process."""
    images, layer = tf.random.stateless_uniform((32, 84, 84, 4), (0, 0)), Conv(4, 1, 2)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(layer(images))
    expected = images.numpy()[:, ::2, ::2].sum(axis=(0, 1, 2), dtype=float)
    np.testing.assert_allclose(tape.gradient(total, layer.kernel)[0, 0, :, 0], expected, 1e-4)
