from unittest import mock

import numpy as np
import pytest

from dopa_ext.core.backend import tf
from dopa_ext.core.specs import PartSpec
from dopa_ext.networks import noise
from dopa_ext.networks.architectures import NatureCNN
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Conv, recording
from dopa_ext.networks.torso import Torso

NATURE = [(4, 8, 4), (5, 4, 2), (6, 3, 1)]
AWKWARD = [(4, 5, 3), (3, 2, 4), (2, 1, 1)]  # Uneven padding, and pixels that no patch covers.


def sprites(count=16, shape=(45, 50, 3)):
    """One random background, with a square at another place in each picture."""
    random = np.random.default_rng(0)
    pictures = np.tile(random.integers(0, 256, shape, np.uint8), (count, 1, 1, 1))
    for picture in pictures:
        row, column = random.integers(0, shape[:2])
        picture[row : row + 3, column : column + 3] = 255
    return pictures


def speckles():
    return np.random.default_rng(0).integers(0, 256, sprites().shape, np.uint8)


def make_torso(pictures, settings=None, **design):
    inputs = {"picture_0": PartSpec(pictures.shape[1:], pictures.dtype.name, 1 / 255)}
    design = {"convolutions": NATURE, "hidden_sizes": [], **design}
    builder = Builder(inputs, lambda: NatureCNN(**design), "glorot", 0, **(settings or {}))
    torso = Torso(builder)
    torso(builder.example())
    for weight in torso.weights:  # With zero biases, padding would look like a black patch.
        weight.assign(np.random.default_rng(1).normal(0.02, 0.2, weight.shape))
    return torso


def in_training(torso, pictures):
    with noise.seeded(0, tf.constant(0)):
        return torso({"picture_0": tf.convert_to_tensor(pictures)})


def convolves_whole_pictures(torso, pictures):
    with mock.patch.object(Conv, "transform", autospec=True, side_effect=Conv.transform) as spy:
        in_training(torso, pictures)
    return spy.called


@pytest.mark.parametrize(
    ("pictures", "convolutions", "padding", "activation"),
    [
        (sprites, NATURE, "same", "relu"),
        (sprites, NATURE, "valid", "tanh"),
        (sprites, AWKWARD, "same", "elu"),
        (sprites, AWKWARD, "valid", "relu"),
        (speckles, NATURE, "same", "relu"),
    ],
)
def test_features_and_gradients_are_those_of_plain_convolutions(
    pictures, convolutions, padding, activation
):
    batch = pictures()
    torso = make_torso(batch, convolutions=convolutions, padding=padding, activation=activation)
    assert convolves_whole_pictures(torso, batch) == (pictures is speckles)

    def plain(inputs):
        outputs = tf.cast(inputs, tf.float32) / 255
        for layer, (_, _, stride) in zip(torso.branches["picture_0"], convolutions, strict=True):
            outputs = tf.nn.conv2d(outputs, layer.kernel, stride, padding.upper()) + layer.bias
            outputs = getattr(tf.nn, activation)(outputs)
        return tf.reshape(outputs, [len(batch), -1])

    def with_gradients(function, inputs):
        with tf.GradientTape() as tape:
            features = function(inputs)
        upstream = tf.random.stateless_normal(features.shape, [0, 0])
        return features, *tape.gradient(features, torso.weights, upstream)

    traced = tf.function(with_gradients, autograph=False)
    results = traced(lambda inputs: in_training(torso, inputs), tf.constant(batch))
    for result, wanted in zip(results, with_gradients(plain, batch), strict=True):
        assert np.linalg.norm(result - wanted) < 1e-5 * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("pictures", "settings"),
    [
        (sprites(), {"layer_norm": True}),
        (sprites(), {"precision": "bfloat16"}),
        (sprites().astype(np.float32), {}),
        (sprites(count=8), {}),
    ],
)
def test_other_networks_and_small_batches_convolve_whole_pictures(pictures, settings):
    assert convolves_whole_pictures(make_torso(pictures, settings), pictures)


def test_a_recording_sees_every_position():
    torso = make_torso(sprites())
    with recording() as calls:
        in_training(torso, sprites())
    assert [call.outputs.shape[1:3] for call in calls] == [(12, 13), (6, 7), (6, 7)]
